"""Starts flaky_server.py on the working folder, and tells it how to fail."""

import json
import subprocess
import sys
from pathlib import Path

from helpers import ROOT

SECRET = "hunter2secret"


class Server:
    def __init__(self, *kind):
        self.fail([])
        command = [sys.executable, ROOT / "tests" / "flaky_server.py", Path.cwd(), *kind]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.url, self.upstream = self.process.stdout.readline().decode().split()

    def fail(self, errors, from_byte=0):
        Path("errors.json").write_text(json.dumps({"errors": errors, "from_byte": from_byte}))

    def errors_left(self):
        return json.loads(Path("errors.json").read_text())["errors"]

    def take_requests(self):
        lines = Path("requests.jsonl").read_text().splitlines()
        Path("requests.jsonl").unlink()
        return [json.loads(line) for line in lines]
