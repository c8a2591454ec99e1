"""Finding the `rsmap` command, and running it apart from QGIS's own Python and libraries."""

from __future__ import annotations

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsApplication,
    QgsNetworkAccessManager,
    QgsProcessingException,
    QgsProcessingFeedback,
)
from qgis.PyQt.QtNetwork import QNetworkProxy

SETTING = "RSMAP_COMMAND"
HOW_TO_INSTALL = (
    "The rsmap command was not found{where}. Install it in a Python of its own, not in QGIS's: in "
    "rsmap's folder, run `python3 install.py`. Then choose "
    ".venv/bin/rsmap (.venv\\Scripts\\rsmap.exe on Windows) in Settings > Options > Processing > "
    "Providers > rsmap."
)
# QGIS points these at its own Python, GDAL and PROJ, which are not rsmap's versions.
QGIS_OWN = re.compile(
    r"PYTHON.*|__PYVENV.*|QT_.*|QGIS_.*|GDAL_(DATA|DRIVER_PATH)|PROJ_(LIB|DATA)|GEOTIFF_CSV"
)
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
PROGRESS = re.compile(r"(.+): (\d+)%(, \d+ s left)?")
SOME_FAILED = 1
SECONDS_TO_STOP = 10


def find_command() -> str:
    if chosen := os.environ.get(SETTING) or ProcessingConfig.getSetting(SETTING):
        if found := shutil.which(Path(chosen).expanduser().as_posix()):
            return found
        raise QgsProcessingException(HOW_TO_INSTALL.format(where=f" at {chosen}"))
    # A QGIS that starts from an icon has a shorter PATH than a terminal.
    usual = [Path.home() / ".local/bin", *Path.home().glob("rsmap/.venv/*"), "/usr/local/bin"]
    places = os.pathsep.join([os.environ.get("PATH", ""), *map(str, usual)])
    if found := shutil.which("rsmap", path=places):
        return found
    raise QgsProcessingException(HOW_TO_INSTALL.format(where=""))


def clean_environment() -> dict[str, str]:
    roots = {QgsApplication.prefixPath(), sys.prefix, os.environ.get("OSGEO4W_ROOT")}
    own = [Path(root) for root in roots if root and root not in ("/", "/usr", "/usr/local")]
    environment = {name: x for name, x in os.environ.items() if not QGIS_OWN.fullmatch(name)}
    for name in environment.keys() & SEARCH_PATHS:
        folders = environment[name].split(os.pathsep)
        kept = [f for f in folders if not any(Path(f).is_relative_to(root) for root in own)]
        environment[name] = os.pathsep.join(kept)
    asked = {"PYTHONIOENCODING": "utf-8", "RSMAP_FINE_PROGRESS": "1", "RSMAP_SHOW_COMMAND": "1"}
    return environment | asked


def proxy_variables() -> dict[str, str]:
    """The HTTP proxy of QGIS's network settings, if it has one."""
    network = QgsNetworkAccessManager.instance()
    proxy = network.fallbackProxy()
    if proxy.type() != QNetworkProxy.ProxyType.HttpProxy or not proxy.hostName():
        return {}
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@"
    url = f"http://{login if proxy.user() else ''}{proxy.hostName()}:{proxy.port()}"
    direct = [urlsplit(start).hostname or start for start in network.noProxyList()]
    direct.append(os.environ.get("no_proxy") or os.environ.get("NO_PROXY", ""))
    return {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(filter(None, direct))}


def run_rsmap(
    words: list[str], variables: dict[str, str], feedback: QgsProcessingFeedback
) -> dict[str, Any] | None:
    """What the command reports, or None if it was cancelled.

    The log gets only what the command prints, its own words too, so rsmap hides the secrets.
    """
    command, last = [find_command(), words[0], "--json", *words[1:]], ""
    with (
        tempfile.TemporaryFile() as printed,
        subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env=clean_environment() | variables,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        ) as process,
    ):
        lines: queue.Queue[str | None] = queue.Queue()
        threading.Thread(target=_pass_on, args=(process.stderr, lines), daemon=True).start()
        while not feedback.isCanceled():
            with suppress(queue.Empty):
                if (line := lines.get(timeout=0.1)) is None:
                    break
                last = _show(line, feedback) or last
        else:
            _stop(process)
            return None
        status = process.wait()
        printed.seek(0)
        if status in (0, SOME_FAILED) and (report := printed.read()):
            return json.loads(report)
    raise QgsProcessingException(
        last.removeprefix("Error: ") or f"rsmap ended with status {status}."
    )


def _pass_on(stream: IO[str], lines: queue.Queue[str | None]) -> None:
    with suppress(ValueError):  # it is closed after a cancel
        for line in stream:
            lines.put(line.rstrip())
    lines.put(None)


def _show(line: str, feedback: QgsProcessingFeedback) -> str:
    """Returns the line, unless it is progress or the command."""
    if step := PROGRESS.fullmatch(line):
        feedback.setProgress(int(step[2]))
        if int(step[2]) % 10 == 0:
            feedback.setProgressText(line)
        return ""
    if line.startswith("Command: "):
        feedback.pushCommandInfo(line.removeprefix("Command: "))
        return ""
    if not line.startswith("Error: "):
        feedback.pushInfo(line)
    return line


def _stop(process: subprocess.Popen[str]) -> None:
    """With its workers. Asked first, so that it can remove its unfinished files."""
    if sys.platform == "win32":
        ending = ["taskkill", "/PID", str(process.pid), "/T", "/F"]
        subprocess.run(ending, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
        return
    for order in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, order)
            process.wait(SECONDS_TO_STOP)
