"""From an install outside the checkout to a running shop."""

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


def wheel(folder):
    spawn("wheel", *OFFLINE, "--wheel-dir", folder, ROOT, program=PIP, CC="false").ok()
    return next(folder.glob("sagabus-*.whl"))


def git_url(folder):
    require("git")
    return f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else pytest.skip("this is not a git checkout")


def install(requirement, home):
    venv.create(home, symlinks=True)
    # The dependencies are borrowed. Python reads no .pth file in a folder added so, and never sees the checkout.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = [home / "bin" / "python"]
    spawn("-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, program=python, cwd=home).ok()
    assert spawn("-c", "import sagabus; print(sagabus.__file__)", program=python, cwd=home).out.startswith(str(home))
    assert not (packages / "consumers").exists()
    return python, [home / "bin" / "sagabus"]


@pytest.mark.parametrize("source", [wheel, git_url])
def test_init_and_dev(source, broker, namespace, tmp_path):
    python, sagabus = install(source(tmp_path), tmp_path / "venv")
    spawn("init", "shop", program=sagabus, cwd=tmp_path).ok()
    settings = {"SAGABUS_BROKERS": broker.address, "SAGABUS_NAMESPACE": namespace, "SAGABUS_PARTITIONS": 1}
    command = "dev", "consumers", "--load", 200, "--no-monitor", "--metrics-port", 0
    ran = spawn(*command, program=sagabus, cwd=tmp_path / "shop", **settings).ok()
    assert "172 completed runs, and none for the other 28" in ran.out
    assert "1 passed" in spawn("-m", "pytest", program=python, cwd=tmp_path / "shop").ok().out


def test_init_never_overwrites(tmp_path):
    (mine := tmp_path / "consumers" / "stock.py").parent.mkdir()
    mine.write_text("mine")
    call("init", tmp_path).fails(4, "stock.py")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine] and mine.read_text() == "mine"
    call("init", mine).fails(2, "cannot be written")
