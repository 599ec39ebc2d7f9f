"""`make test-floors`: runs tests on the oldest libraries that pyproject.toml allows. ARGS go to pytest."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

# A little of what leans on each library, and then what leans on pydantic.
SUITE = (
    *("tests/sql/test_django.py", "tests/sql/test_endings.py", "tests/sql/test_rollback.py"),
    *("tests/cli/test_frame.py", "tests/cli/test_send.py", "tests/log/test_other_clients.py", "tests/tracing"),
    *("tests/monitor/access/test_jwt.py", "tests/sealed/test_fields.py", "tests/sealed/test_blobs.py"),
    *("tests/contracts/test_changes.py", "tests/formats/test_formats.py", "tests/testing"),
    *("tests/cases", "tests/transcripts", "tests/values"),
)
# These spend their time on thousands of messages, which say no more about a library than a few do.
BULKY = (
    "tests/cases/test_bad_input.py::test_held_events_are_capped_and_the_rest_are_dead_letters",
    "tests/cases/test_local_recovery.py::test_more_slow_steps_than_memory_holds_hold_up_no_timer_and_all_end",
)


def floors() -> dict[str, str]:
    """The oldest version of each library that an install of sagabus, with any of its users' extras, may bring."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [listed for name, listed in project["optional-dependencies"].items() if name not in ("test", "dev")]
    found: dict[str, str] = {}
    for requirement in (Requirement(each) for listed in (project["dependencies"], *extras) for each in listed):
        if (name := canonicalize_name(requirement.name)) == project["name"]:
            continue
        floor = next((each.version for each in requirement.specifier if each.operator in (">=", "==")), None)
        if floor is None or found.setdefault(name, floor) != floor:
            sys.exit(f"pyproject.toml: {name} needs a floor, written with >=, and the same one wherever it is listed.")
    return found


def uv(*arguments: object) -> None:
    # Without a compiler, the build of sagabus installs nothing for mypyc.
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"CC": "false"}, check=True)


def environment(folder: Path, versions: Mapping[str, str], *wanted: object) -> Path:
    """The Python of a new venv with what is wanted: at these versions, or else at those of constraints.txt that fit."""
    (exact := folder / "exact.txt").write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
    resolved = shutil.copy(ROOT / "constraints.txt", folder / "resolved.txt")  # uv prefers what its output file holds
    uv("venv", "--python", sys.executable, home := folder / "venv")
    uv("pip", "compile", "--python", home, "--constraints", exact, "--output-file", resolved, *wanted)
    uv("pip", "sync", "--python", home, resolved)
    return home / "bin" / "python"


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="sagabus-floors-") as folder:
        python = environment(Path(folder), versions := floors(), "pyproject.toml", "--extra", "test")
        uv("pip", "install", "--python", python, "--no-deps", "--editable", ROOT)
        print(*(f"{name} {version}" for name, version in versions.items()), sep=", ", flush=True)
        pytest = [python, "-m", "pytest", "--numprocesses", "3", "--dist", "loadfile", "--no-loadscope-reorder"]
        pytest += [f"--deselect={test}" for test in BULKY]
        return subprocess.call([*pytest, "--override-ini", f"testpaths={' '.join(SUITE)}", *sys.argv[1:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
