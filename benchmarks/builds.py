"""sagabus as users get it: this checkout and the released commit, each installed by pip into a venv that is kept."""

import argparse
import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers import install
from benchmarks.peers.install import HOME, ROOT, UnavailableError

RELEASED = "d28b661"

# What goes into a wheel, or decides how it is built.
_SOURCES = ("*.toml", "constraints.txt", "*.py", "sagabus/**/*", "schemas/**/*", "consumers/**/*")


def add_python_option(parser: argparse.ArgumentParser) -> None:
    # Distributions and conda-forge build Python with profile-guided optimisation. pyenv by default does not.
    parser.add_argument("--python", default=sys.executable, help="that every system runs on; default: this one")


def checkout(base: str) -> Path:
    """The interpreter of a venv that holds the source as it is now."""
    venv, source = _venv("checkout", base), fingerprint(ROOT)
    if not install.holds(receipt := venv / "source.txt", source):
        pinned = "--constraint", str(ROOT / "constraints.txt")
        install.carry_out(receipt, source, install.pip_install(venv, *pinned, f"{ROOT}[monitor]"))
    return venv / "bin" / "python"


def released(base: str) -> Path:
    venv = _venv("released", base)
    if not install.holds(receipt := venv / "source.txt", RELEASED):
        with tempfile.TemporaryDirectory() as folder:
            archive = f"{folder}/sagabus.tar"
            export = ["git", "-C", str(ROOT), "archive", "--prefix=sagabus/", f"--output={archive}", RELEASED]
            install.carry_out(receipt, RELEASED, export, install.pip_install(venv, f"{archive}[monitor]"))
    return venv / "bin" / "python"


def fingerprint(root: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in root.glob(pattern)):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(f"{path.relative_to(root)} {hashlib.sha256(path.read_bytes()).hexdigest()}\n".encode())
    return digest.hexdigest()


@contextlib.contextmanager
def apart() -> Iterator[dict[str, Any]]:
    """Arguments for `Popen` under which the benchmarks can be imported, but not the checkout's sagabus.

    `python -m` and `sagabus run` both look in the working folder first, so that folder holds nothing else.
    The caller's variables for Python and sagabus are left out, since they could change what is measured.
    """
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "SAGABUS_"))}
        yield {"cwd": folder, "env": kept}


def describe(python: Path, popen: dict[str, Any]) -> str:
    """Which sagabus a process gets that is started so. Raises unless that is the one in its venv."""
    code = "import importlib.metadata as m, sagabus; print(m.version('sagabus'), sagabus.__path__[0])"
    version, _, folder = subprocess.check_output([python, "-c", code], text=True, **popen).strip().partition(" ")
    if not Path(folder).is_relative_to(python.parents[1]):
        raise UnavailableError(f"{python} imports sagabus from {folder}, not from its own venv.")
    compiled = len(list(Path(folder).rglob("*.so")))
    return f"sagabus {version}, " + (f"compiled ({compiled} extension modules)" if compiled else "NOT compiled")


def _venv(name: str, base: str) -> Path:
    venv = HOME / name
    install.install(venv, install.interpreter(base), [base, "-m", "venv", str(venv)])
    return venv
