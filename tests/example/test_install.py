"""From an install outside the checkout to a running shop, on a machine with no C compiler."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cli.terminal import call, spawn
from tests.support import require
from tests.support.processes import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index"
NO_COMPILER = {"CC": "absent-cc"}


def wheel(folder):
    spawn("wheel", *OFFLINE, "--wheel-dir", folder, ROOT, program=PIP, **NO_COMPILER).ok()
    return next(folder.glob("sagabus-*-py3-none-any.whl"))


def git_url(folder):
    require("git")
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else pytest.skip("this is not a git checkout")


def install(requirement, home):
    venv.create(home, symlinks=True)
    # The dependencies are borrowed. Python reads no .pth file in a folder added so, and never sees the checkout.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = [home / "bin" / "python"]
    spawn(
        "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, program=python, cwd=home, **NO_COMPILER
    ).ok()
    assert spawn("-c", "import sagabus; print(sagabus.__file__)", program=python, cwd=home).out.startswith(str(home))
    assert not (packages / "consumers").exists()
    return python, [home / "bin" / "sagabus"]


@pytest.mark.parametrize("source", [wheel, git_url])
def test_init_and_dev(source, broker, namespace, tmp_path):
    python, sagabus = install(source(tmp_path), tmp_path / "venv")
    assert spawn("--version", program=sagabus, cwd=tmp_path).out.endswith(" (not compiled)\n")
    spawn("init", "shop", program=sagabus, cwd=tmp_path).ok()
    settings = {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": namespace, "SAGABUS_PARTITIONS": 1}
    command = "dev", "consumers", "--load", 200, "--no-monitor", "--metrics-port", 0
    ran = spawn(*command, program=sagabus, cwd=tmp_path / "shop", **settings).ok()
    assert "172 completed runs, and none for the other 28" in ran.out
    assert "1 passed" in spawn("-m", "pytest", program=python, cwd=tmp_path / "shop").ok().out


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
