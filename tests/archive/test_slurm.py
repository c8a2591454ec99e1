"""workflows/archives/slurm.py, with an `sbatch` that runs each job on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, landscape, write_scene

COMMANDS = {
    "sbatch": 'cp "$1" job.sh; setsid bash job.sh >job.log 2>&1 </dev/null & echo "Submitted $!"',
    "scancel": 'kill -KILL -- "-$1"',
}


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")
def test_a_job_file_is_mapped_by_the_workers_that_it_asks_for(weights):
    for name, script in COMMANDS.items():
        Path(name).write_text(f"#!/bin/bash\n{script}\n")
        Path(name).chmod(0o755)
    write_scene("a.tif", landscape(60, 60))
    Path("job.toml").write_text(f'sources = "a.tif"\noutput = "out"\nweights = "{weights}"')
    environment = os.environ | {
        "PATH": f"{Path.cwd()}:{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
        "DASK_DISTRIBUTED__WORKER__PRELOAD": "['helpers']",
    }
    script = ROOT / "workflows" / "archives" / "slurm.py"
    command = [sys.executable, script, "job.toml", "--jobs=1", "--cores=1", "--interface=lo"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert list(Path("out").glob("a-*/a_landcover.tif"))
