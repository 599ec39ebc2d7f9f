"""`make test-compiled`: installs sagabus as a user would, from its sdist, and runs tests on that. ARGS go to pytest."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from tests.support.processes import ROOT

# CI has time to run these only once, and does so here, on the build that most users have. The longest come first.
SLOW = (
    *("tests/chaos", "tests/simulation", "tests/kafka/test_crashes.py", "tests/bridge"),
    *("tests/formats/conditions/test_conditions.py", "tests/kafka/test_one_process.py", "tests/client", "tests/engine"),
)
SUITE = (*SLOW, "tests/cases", "tests/transcripts", "tests/values", "tests/formats/test_formats.py", "tests/testing")


def install(folder: Path) -> Path:
    """Returns the Python that has it. pip builds in isolation, so what the build says that it needs is tested too."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder], cwd=ROOT, check=True)
    venv.create(home := folder / "venv", symlinks=True)
    # The dependencies are borrowed. Python reads no .pth file in a folder added so, and never sees the checkout.
    Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}), "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    python, (sdist,) = home / "bin" / "python", folder.glob("*.tar.gz")
    options = "--quiet", "--disable-pip-version-check", "--no-deps", "--ignore-installed"
    subprocess.run([python, "-m", "pip", "install", *options, sdist], cwd=folder, check=True)
    return python


def copy_all_but_the_package(to: Path) -> None:
    """Tests start processes in the repository's root, where `sagabus/` would come before the installed package."""
    to.mkdir()
    for path in ROOT.iterdir():
        if path.name == ".git":
            (to / path.name).symlink_to(path)  # the tests of upgrades read the last release from it
        elif path.is_file():
            shutil.copy(path, to)
        elif path.name != "sagabus" and not path.name.startswith("."):
            shutil.copytree(path, to / path.name, ignore=shutil.ignore_patterns("__pycache__", ".peers"))


def main() -> int:
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory(prefix="sagabus-compiled-") as folder:
        python = install(Path(folder))
        copy_all_but_the_package(root := Path(folder, "root"))
        os.environ["PYTHONPATH"] = str(root)  # for the example's modules, as in an editable install
        version = subprocess.check_output([python, "-m", "sagabus", "--version"], cwd=root, text=True)
        if not version.endswith(" (compiled)\n"):
            sys.exit(f"The install is {version.strip()}. Install a C compiler and this Python's headers.")
        pytest = [python, "-m", "pytest", "--numprocesses", "3", "--dist", "loadfile", "--no-loadscope-reorder"]
        return subprocess.call([*pytest, *(sys.argv[1:] or SUITE)], cwd=root)


if __name__ == "__main__":
    sys.exit(main())
