"""The `rsmap` command. Each command imports its work only when it runs, so `--help` is quick."""

from rsmap.cli.interrupts import end_quietly_if_worker, ending_quietly

end_quietly_if_worker()


def main() -> None:
    with ending_quietly():  # before any slow import
        from rsmap.cli.commands import run, set_up_process

        set_up_process()
        run()
