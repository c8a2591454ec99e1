"""The `rsmap` command. Each command imports its work only when it runs, so `--help` is quick."""

import sys


def _report_crash(kind: type[BaseException], error: BaseException, _: object) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        sys.__excepthook__(kind, error, error.__traceback__)


# Until `main` has its handlers, and in training's worker processes, which import this first.
sys.excepthook = _report_crash


def main() -> None:
    from rsmap.cli.interrupts import ending_quietly

    with ending_quietly():  # before any slow import
        from rsmap.cli.commands import run, set_up_process

        set_up_process()
        run()
