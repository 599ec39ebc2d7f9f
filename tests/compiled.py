"""`make test-compiled`: installs the wheel that `make wheel` has built, and runs tests on that. ARGS go to pytest."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from tests.support.processes import ROOT

# CI runs these here, on the build that most users have, and leaves them out of `make test`. The longest come first.
SUITE = (
    *("tests/chaos", "tests/simulation", "tests/kafka/test_crashes.py", "tests/bridge"),
    *("tests/formats/conditions/test_conditions.py", "tests/kafka/test_one_process.py", "tests/client", "tests/engine"),
    *("tests/formats/test_formats.py", "tests/testing", "tests/cases", "tests/transcripts", "tests/values"),
)


def install(home: Path) -> Path:
    """Returns the Python that has it."""
    venv.create(home, symlinks=True)
    # The dependencies are borrowed. Python reads no .pth file in a folder added so, and never sees the checkout.
    Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}), "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    python, (wheel,) = home / "bin" / "python", ROOT.glob("dist/*.whl")
    options = "--quiet", "--disable-pip-version-check", "--no-deps", "--ignore-installed"
    subprocess.run([python, "-m", "pip", "install", *options, wheel], cwd=home, check=True)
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
        python = install(Path(folder, "venv"))
        copy_all_but_the_package(root := Path(folder, "root"))
        os.environ["PYTHONPATH"] = str(root)  # for the example's modules, as in an editable install
        version = subprocess.check_output([python, "-m", "sagabus", "--version"], cwd=root, text=True)
        if not version.endswith(" (compiled)\n"):
            sys.exit(f"The install is {version.strip()}. Install a C compiler and this Python's headers.")
        pytest = [python, "-m", "pytest", "--numprocesses", "3", "--dist", "loadfile", "--no-loadscope-reorder"]
        return subprocess.call([*pytest, "--override-ini", f"testpaths={' '.join(SUITE)}", *sys.argv[1:]], cwd=root)


if __name__ == "__main__":
    sys.exit(main())
