"""Install rsmap into .venv, with the Python and the library versions that it is tested with."""

# Whichever Python the user has runs this file, so it keeps to what 3.9 knows.

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = (ROOT / ".python-version").read_text().strip()
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
CONSTRAINTS = "constraints.txt"


def run(command: list, failure: str) -> None:
    # The system's certificates, since a company's proxy signs with its own.
    environment = {"UV_SYSTEM_CERTS": "1", **os.environ}
    if subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode:
        sys.exit(failure)


def fetch_uv(folder: Path) -> Path:
    """uv finds or downloads a Python, and installs several times as fast as pip."""
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    pip = [folder / SCRIPTS / "python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
    run([*pip, "install", "uv", "--constraint", CONSTRAINTS], "Cannot download uv from PyPI.")
    return folder / SCRIPTS / "uv"


def install(uv: Path, extras: list) -> None:
    run(
        [uv, "venv", "--quiet", "--seed", "--allow-existing", "--python", PYTHON, ".venv"],
        f"Cannot make .venv with Python {PYTHON}. If you lack that version, install it from "
        "https://www.python.org/downloads/ and run this again.",
    )
    project = f".[{','.join(extras)}]" if extras else "."
    command = [uv, "pip", "install", "--python", ".venv", "--compile-bytecode"]
    command += ["--constraints", CONSTRAINTS, "--build-constraints", CONSTRAINTS]
    command += ["--reinstall-package", "rsmap"]  # its code changes while its version stays
    command += ["--editable", project] if "test" in extras else [project]
    run(command, "rsmap was not installed. docs/install.md lists the platforms that it needs.")
    print(f"Installed {Path('.venv', SCRIPTS, 'rsmap')}")


def pin(uv: Path) -> None:
    command = [uv, "pip", "compile", "pyproject.toml", "--all-extras", "--upgrade", "--quiet"]
    command += ["--universal", "--python-version", PYTHON, "--no-annotate"]
    command += ["--custom-compile-command", "python3 install.py --pin", "-o", CONSTRAINTS]
    run(command, f"{CONSTRAINTS} was not changed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", help="any of s3, test and dev")
    parser.add_argument(
        "--pin", action="store_true", help=f"only write the latest versions to {CONSTRAINTS}"
    )
    given = parser.parse_args()
    if unknown := set(given.extras) - {"s3", "test", "dev"}:
        parser.error(f"there is no extra called {min(unknown)}: choose from s3, test and dev")
    with tempfile.TemporaryDirectory() as folder:
        uv = fetch_uv(Path(folder))
        if given.pin:
            pin(uv)
        else:
            install(uv, given.extras)


if __name__ == "__main__":
    main()
