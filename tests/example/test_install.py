"""From an install beside an application's older libraries to a running shop, on a machine with no C compiler."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.cli.terminal import call, spawn
from tests.floors import environment, floors
from tests.support import require
from tests.support.processes import ROOT

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
NO_COMPILER = {"CC": "absent-cc"}
# An older rich stays only where the application pins it, because the latest typer asks for this one.
LIBRARIES = {name: floors()[name] for name in ("pydantic", "sqlalchemy")} | {"rich": "13.8.0"}


def wheel(folder):
    options = "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", folder
    spawn("wheel", *options, ROOT, program=PIP, **NO_COMPILER).ok()
    return next(folder.glob("sagabus-*-py3-none-any.whl")).as_uri()


def git_url(folder):
    require("git")
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else pytest.skip("this is not a git checkout")


def installed(python):
    listed = json.loads(spawn("--python", python, "list", "--format=json", program=PIP, cwd=python.parent).ok().out)
    return {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}


def starter_beside_an_application(source, folder):
    """Returns the `sagabus` command, once pip has moved no library and the starter's test has passed."""
    (own := folder / "application.txt").write_text("\n".join([*LIBRARIES, "pytest"]))
    python = environment(folder, LIBRARIES, own)
    before = installed(python)
    assert all(before[name] == Version(version) for name, version in LIBRARIES.items())

    # Only what pip must add is pinned. It is free to move all that is there.
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    (pins := folder / "pins.txt").write_text("\n".join(line for line in lines if line.split("==")[0] not in before))
    options = "--constraint", pins, "--build-constraint", pins, "--no-compile"
    requirement = f"sagabus[sql] @ {source(folder)}"
    spawn("--python", python, "install", *options, requirement, program=PIP, cwd=folder, **NO_COMPILER).ok()
    assert before.items() < installed(python).items()

    sagabus = [python.with_name("sagabus")]
    where = spawn("-c", "import sagabus.sql; print(sagabus.__file__)", program=[python], cwd=folder).ok().out
    assert where.startswith(str(folder)) and not list(folder.glob("venv/lib/*/site-packages/consumers"))
    assert spawn("--version", program=sagabus, cwd=folder).out.endswith(" (not compiled)\n")
    spawn("init", "shop", program=sagabus, cwd=folder).ok()
    assert "1 passed" in spawn("-m", "pytest", program=[python], cwd=folder / "shop").ok().out
    return sagabus


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_from_a_git_url(tmp_path):
    starter_beside_an_application(git_url, tmp_path)


@pytest.mark.long
def test_from_a_wheel_to_a_running_shop(broker, namespace, tmp_path):
    sagabus = starter_beside_an_application(wheel, tmp_path)
    settings = {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": namespace, "SAGABUS_PARTITIONS": 1}
    command = "dev", "consumers", "--load", 200, "--no-monitor", "--metrics-port", 0
    ran = spawn(*command, program=sagabus, cwd=tmp_path / "shop", **settings).ok()
    assert "172 completed runs, and none for the other 28" in ran.out


@pytest.fixture
def project(tmp_path):
    """The real build, of a package whose one listed module has a wrong annotation."""
    for name in "pyproject.toml", "hatch_build.py", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    settings = tmp_path / "pyproject.toml"
    settings.write_text(re.sub(r"(?ms)^modules = \[.*?^\]", 'modules = ["wrong"]', settings.read_text()))
    (package := tmp_path / "sagabus").mkdir()
    (package / "__init__.py").touch()
    (package / "wrong.py").write_text('number: int = "one"\n')
    return tmp_path


def build(project, kind):
    require("gcc")
    return subprocess.run(
        [sys.executable, "-c", f"from hatchling.build import *; build_{kind}('dist')"],
        cwd=project,
        capture_output=True,
        text=True,
    )


def test_a_build_that_has_a_compiler_fails_rather_than_give_a_slow_package(project):
    done = build(project, "wheel")
    assert done.returncode and "wrong.py:1: error" in done.stdout and "set CC=false" in done.stderr
    assert list(project.rglob("*.whl")) == []


def test_an_editable_install_is_not_compiled(project):
    assert build(project, "editable").returncode == 0
    assert next(project.rglob("*.whl")).name.endswith("-py3-none-any.whl")


def test_init_never_overwrites(tmp_path):
    (mine := tmp_path / "consumers" / "stock.py").parent.mkdir()
    mine.write_text("mine")
    call("init", tmp_path).fails(4, "stock.py")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine] and mine.read_text() == "mine"
    call("init", mine).fails(2, "cannot be written")
