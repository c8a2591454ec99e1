"""Run a job file on SLURM, with a worker in each of some allocations. Needs dask-jobqueue.

    python slurm.py stac_search.toml --jobs 8 --queue gpu --gpu

Run it inside an allocation of its own, with a few cores for the mosaic's files. Put the output
folder where every node sees it, so that the workers write their own maps.
"""

import argparse
import sys

import dask
from dask_jobqueue import SLURMCluster

import rsmap


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job")
    parser.add_argument("--jobs", type=int, default=4, help="allocations at once")
    parser.add_argument("--cores", type=int, default=8, help="in each")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
    parser.add_argument("--gpu", action="store_true", help="ask for one in each")
    parser.add_argument("--show", action="store_true", help="print a worker's script, and stop")
    given = parser.parse_args()
    with SLURMCluster(
        cores=given.cores,
        processes=1,
        memory=f"{2 + given.cores}GB",
        walltime=given.walltime,
        queue=given.queue,
        account=given.account,
        interface=given.interface,
        job_extra_directives=["--gres=gpu:1"] * given.gpu,
        security=True,  # other users of the cluster can reach the scheduler's port
        shared_temp_directory=".",  # where the workers find their keys
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        if given.show:
            print(cluster.job_script())
            return
        cluster.adapt(minimum_jobs=given.jobs, maximum_jobs=given.jobs)  # replaces those that end
        keys = cluster.security
        tls = {
            "distributed.comm.tls.ca-file": keys.tls_ca_file,
            "distributed.comm.tls.client.cert": keys.tls_client_cert,
            "distributed.comm.tls.client.key": keys.tls_client_key,
        }
        with dask.config.set(tls):
            archive = rsmap.batch(given.job, scheduler=cluster.scheduler_address)
    print(archive.areas().to_string(index=False))
    sys.exit(bool(archive.failed))


if __name__ == "__main__":
    main()
