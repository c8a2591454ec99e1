"""Ctrl-C, sent to a real process at the moments that it is hardest to take."""

import os
import signal
import socket
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

RUN = "import rsmap.cli.interrupts; rsmap.cli.interrupts.SECONDS_TO_TIDY = 1; rsmap.cli.main()"
AT_IMPORT = """
import signal, sys
class Finder:
    def find_spec(name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise ImportError("as a compiled module reports it") from error
sys.meta_path.insert(0, Finder)
"""
AT_EXIT = "import atexit, signal; atexit.register(signal.raise_signal, signal.SIGINT)\n"


def start(code, *words):
    command = [sys.executable, "-c", code + RUN, *words]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_during_an_import(module):
    process = start(AT_IMPORT.format(module=module), "inspect", "a.tif")
    assert (process.communicate()[1], process.returncode) == ("", 130)


def test_before_the_handlers_are_set():
    process = start("import rsmap.cli; raise KeyboardInterrupt\n")
    assert (process.communicate()[1], process.returncode) == ("", -signal.SIGINT)


def test_while_python_exits():
    assert start(AT_EXIT, "--version").communicate()[1] == ""


@pytest.mark.parametrize("words", [["inspect"], ["batch", "-o", "out"]])
def test_while_a_server_stalls(words, weights):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.tif"
        process = start("", *words, url, "--weights", weights)
        with listener.accept()[0]:
            for _ in range(3):
                process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=50)[1], process.returncode) == ("", 130)
