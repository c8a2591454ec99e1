"""Starts faulty_server.py on the working folder, and tells it how to fail."""

import json
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

SECRET = "hunter2secret"


class Server:
    def __init__(self, *kind):
        self.fail([])
        command = [sys.executable, ROOT / "tests" / "faulty_server.py", Path.cwd(), *kind]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.url, self.upstream = self.process.stdout.readline().decode().split()

    def fail(self, faults, from_byte=0):
        Path("faults.json").write_text(json.dumps({"faults": faults, "from_byte": from_byte}))

    def faults_left(self):
        return json.loads(Path("faults.json").read_text())["faults"]

    def take_requests(self):
        lines = Path("requests.jsonl").read_text().splitlines()
        Path("requests.jsonl").unlink()
        return [json.loads(line) for line in lines]
