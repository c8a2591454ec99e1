"""Real schedulers, workers and clients, each a process that can be killed."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from distributed import Client
from helpers import (
    ROOT,
    assert_same_results,
    full_disk,
    landscape,
    shifted,
    statuses,
    write_scene,
)

from rsmap.core.options import Options
from rsmap.inference.cluster import connected
from rsmap.runtime import devices

LOG = "blocks.log"


@pytest.fixture
def start():
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests"))),
        "SLOW_NETWORK_LOG": str(Path(LOG).absolute()),
    }
    with ExitStack() as stack:

        def start(*words):
            command = [sys.executable, *map(str, words)]
            process = subprocess.Popen(command, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def scenes():
    write_scene("in/large.tif", landscape(1000, 1100))
    for number in range(4):
        write_scene(f"in/{number}.tif", landscape(230, 230, seed=number), transform=shifted(number))
    return "in"


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def blocks_scored():
    """The process that scored each."""
    return (
        [int(line.split()[0]) for line in Path(LOG).read_text().splitlines()]
        if Path(LOG).exists()
        else []
    )


def test_two_workers_give_one_machines_maps_though_one_is_killed(
    batch, scenes, start, network, monkeypatch, caplog
):
    batch(scenes, output="alone")
    (edited,) = batch("in/0.tif", min_area=3, merge=False).rows
    Path("out", edited.folder, "notes.txt").write_text("mine")
    network.chips.clear()
    for work in ("scenes.make_result", "mosaic.FileRaster"):
        monkeypatch.setattr(f"rsmap.archive.{work}", None)
    for work in ("inference.tiles.sieve_tile", "products.tracing.tile_polygons"):
        monkeypatch.setattr(f"rsmap.{work}", full_disk)
    loopback = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"
    start("-m", "dask", "scheduler", *loopback, "--port=0", "--scheduler-file=s.json")
    joining = "--scheduler-file=s.json", "--no-nanny", "--nthreads=1", "--preload=helpers"
    workers = [start("-m", "dask", "worker", *loopback, *joining) for _ in range(2)]
    wait_until(lambda: Path("s.json").exists() and Path("s.json").read_text().endswith("}"))

    def kill_one():
        wait_until(lambda: len(blocks_scored()) >= 30)  # which is in the middle of the large scene
        psutil.Process(blocks_scored()[-1]).kill()

    (killer := threading.Thread(target=kill_one)).start()
    url = json.loads(Path("s.json").read_text())["address"]
    with Client(url, set_as_default=False) as client:
        client.wait_for_workers(2)
    assert statuses(batch(scenes, scheduler=url, block_size=1)) == ["done"] * 5
    assert sorted(worker.poll() is None for worker in workers) == [False, True]
    killer.join()
    assert network.chips == []
    assert f"{edited.folder} was edited" in caplog.text  # as a worker found
    shutil.rmtree("out/edited")
    assert_same_results("alone", "out")
    assert len(blocks_scored()) <= 6 * 6 + 4 * 4 + 4  # the other went on from the last block


def test_a_client_that_is_killed_at_random_ends_with_the_same_results(
    batch, scenes, start, weights
):
    batch(scenes, output="unbroken")
    client = "import helpers, rsmap.cli; helpers.use_mean_colour(); rsmap.cli.main()"
    words = "-c", client, "batch", scenes, "-o", "out", "--weights", weights, "--block-size", 1
    moments = random.Random(0)
    for blocks in (6, 25, 44):
        process = start(*words)
        wait_until(lambda: len(blocks_scored()) >= blocks or process.poll() is not None)  # noqa: B023
        time.sleep(moments.uniform(0, 0.6))
        process.kill(), process.wait()
    assert start(*words).wait() == 0
    assert_same_results("unbroken", "out")
    assert len(blocks_scored()) < 1.5 * (6 * 6 + 4 * 4)


def test_each_visible_gpu_gets_a_worker_and_all_listen_on_loopback(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr(devices, "_gpu", lambda: "cuda")
    monkeypatch.setattr(devices, "_why_unusable", lambda _: "")
    monkeypatch.setattr(devices, "_gpu_or_cpu", lambda gpu: gpu)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    me = psutil.Process()
    before = set(me.net_connections())
    with connected(Options()) as cluster:
        assert sorted(cluster.client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["2", "3"]
        assert cluster.client.scheduler.address.startswith("tls://")
        processes = [me, *me.children(recursive=True)]
        sockets = {socket for process in processes for socket in process.net_connections()} - before
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    assert devices.visible_gpus(Options(workers=1)) == ["2"]
