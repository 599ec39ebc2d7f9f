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
    """A system cannot run on this machine."""


def python(base: str = sys.executable) -> Path:
    """The peers' interpreter. Their libraries stay out of sagabus's venv, where they could move its pins."""
    venv = HOME / "venv"
    wanted = interpreter(base) + "\n" + _REQUIREMENTS.read_text()
    install(venv, wanted, [base, "-m", "venv", str(venv)], pip_install(venv, "-r", str(_REQUIREMENTS)))
    return venv / "bin" / "python"


def interpreter(python: str) -> str:
    """Names the build of Python that is behind this program, which may be in a venv."""
    code = "import os, sys; print(sys.implementation.name, sys.version.split()[0], os.path.realpath(sys.executable))"
    program = _require(python, "Name another Python.")
    return subprocess.check_output([program, "-I", "-c", code], text=True).strip()


def pip_install(venv: Path, *arguments: str) -> list[str]:
    return [str(venv / "bin" / "python"), "-I", "-m", "pip", "install", "-q", "--disable-pip-version-check", *arguments]


def restate_server() -> Path:
    for program in ("unshare", "ip"):
        _require(program, "Restate runs in a network namespace, which needs Linux, util-linux and iproute2.")
    if given := os.environ.get("RESTATE_SERVER"):
        return _require(given, "Correct RESTATE_SERVER, or unset it.")
    npm, folder = _require("npm", "Install it, or set RESTATE_SERVER."), HOME / "restate"
    # Without its install scripts, the package reports nothing to its makers.
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error", f"--prefix={folder}"]
    install(folder, _RESTATE, [str(npm), "install", *options, _RESTATE])
    for binary in folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"):
        return binary
    raise UnavailableError(f"{_RESTATE} has no build for this machine. Set RESTATE_SERVER.")


def temporal_cli() -> Path:
    if given := os.environ.get("TEMPORAL_CLI"):
        return _require(given, "Correct TEMPORAL_CLI, or unset it.")
    micromamba, folder = _require("micromamba", "Install it, or set TEMPORAL_CLI."), HOME / "temporal"
    install(folder, _TEMPORAL, [str(micromamba), "create", "-qy", "-p", str(folder), "-c", "conda-forge", _TEMPORAL])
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


def install(folder: Path, wanted: str, *commands: Sequence[str]) -> None:
    """Make the folder anew by these commands, unless it was last made for the same `wanted`."""
    receipt = folder / "installed.txt"
    if not holds(receipt, wanted):
        shutil.rmtree(folder, ignore_errors=True)
        HOME.mkdir(exist_ok=True)
        carry_out(receipt, wanted, *commands)


def holds(receipt: Path, wanted: str) -> bool:
    return receipt.exists() and receipt.read_text() == wanted


def carry_out(receipt: Path, wanted: str, *commands: Sequence[str]) -> None:
    # The receipt is written last, so an interrupted or outdated install is done again.
    receipt.unlink(missing_ok=True)
    print(f"Installing into {receipt.parent}", file=sys.stderr)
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
