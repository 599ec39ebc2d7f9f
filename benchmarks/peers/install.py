"""Installs the peers into a git-ignored folder: python -m benchmarks.peers.install

Each function returns the path of a program, and installs it first if need be.
RESTATE_SERVER, TEMPORAL_CLI and PG_BIN name programs that are already there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HOME = ROOT / "benchmarks" / ".peers"

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_RESTATE = "@restatedev/restate-server@1.8.1"
_TEMPORAL = "temporalio-cli"


class UnavailableError(Exception):
    """A peer cannot run on this machine."""


def python() -> Path:
    """The peers' interpreter. Their libraries stay out of sagabus's venv, where they could move its pins."""
    venv = HOME / "venv"
    create = [sys.executable, "-m", "venv", str(venv)]
    pip = [str(venv / "bin" / "pip"), "install", "--quiet", "--disable-pip-version-check", "-r", str(_REQUIREMENTS)]
    _install(venv, _REQUIREMENTS.read_text(), create, pip)
    return venv / "bin" / "python"


def restate_server() -> Path:
    for program in ("unshare", "ip"):
        _require(program, "Restate runs in a network namespace, which needs Linux, util-linux and iproute2.")
    if given := os.environ.get("RESTATE_SERVER"):
        return _require(given, "Correct RESTATE_SERVER, or unset it.")
    npm, folder = _require("npm", "Install it, or set RESTATE_SERVER."), HOME / "restate"
    # Without its install scripts, the package reports nothing to its makers.
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error", f"--prefix={folder}"]
    _install(folder, _RESTATE, [str(npm), "install", *options, _RESTATE])
    for binary in folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"):
        return binary
    raise UnavailableError(f"{_RESTATE} has no build for this machine. Set RESTATE_SERVER.")


def temporal_cli() -> Path:
    if given := os.environ.get("TEMPORAL_CLI"):
        return _require(given, "Correct TEMPORAL_CLI, or unset it.")
    micromamba, folder = _require("micromamba", "Install it, or set TEMPORAL_CLI."), HOME / "temporal"
    _install(folder, _TEMPORAL, [str(micromamba), "create", "-qy", "-p", str(folder), "-c", "conda-forge", _TEMPORAL])
    return folder / "bin" / "temporal"


def postgres_programs() -> Path:
    """The folder that holds `initdb`. PostgreSQL comes from the system."""
    remedy = "Install PostgreSQL, or set PG_BIN to the folder with its programs."
    folder = os.environ.get("PG_BIN")
    if not folder:
        folder = subprocess.check_output([_require("pg_config", remedy), "--bindir"], text=True).strip()
    return _require(f"{folder}/initdb", remedy).parent


SERVERS: dict[str, Callable[[], Path]] = {
    "restate": restate_server,
    "dbos": postgres_programs,
    "temporal": temporal_cli,
}


def _require(program: str, remedy: str) -> Path:
    found = shutil.which(program)
    if found is None:
        raise UnavailableError(f"`{program}` was not found. {remedy}")
    return Path(found).absolute()


def _install(folder: Path, wanted: str, *commands: Sequence[str]) -> None:
    # The receipt is written last, so an interrupted or outdated install is done again.
    receipt = folder / "installed.txt"
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing into {folder}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    HOME.mkdir(exist_ok=True)
    for command in commands:
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise UnavailableError(f"`{' '.join(command)}` failed. Its output is above.")
    receipt.write_text(wanted)


def main() -> None:
    for name, provide in {"python": python, **SERVERS}.items():
        try:
            print(f"{name}: {provide()}")
        except UnavailableError as error:
            print(f"{name} is unavailable: {error}")


if __name__ == "__main__":
    main()
