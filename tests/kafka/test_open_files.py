"""The limit on open files is raised as far as it goes, and is named when it is reached."""

import os
import resource
import subprocess
import sys

from tests.kafka.stage import COUNTER, Stage
from tests.support.processes import ROOT

# Opens a stored copy with no file to spare, then with one, and so on until it can be read.
SQUEEZE = """
import contextlib, os, pathlib, resource, sys
from sagabus.errors import Refused
from sagabus.worker.rocks import RocksStores

def read(stores):
    with contextlib.closing(stores.open("s", 0)) as store:
        return store.get(b"key")

with contextlib.closing(RocksStores(pathlib.Path(sys.argv[1]))) as stores:
    with contextlib.closing(stores.open("s", 0)) as store:
        store.write([(b"key", b"value")])
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
hoard = []
with contextlib.suppress(OSError):
    while True:
        hoard.append(open(os.devnull))
while True:
    try:
        print(read(stores))
        break
    except Refused as error:
        print(error)
        hoard.pop().close()
"""


def test_a_copy_that_cannot_be_opened_for_want_of_files_is_kept(tmp_path):
    done = subprocess.run([sys.executable, "-c", SQUEEZE, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *refusals, value = done.stdout.splitlines()
    assert value == "b'value'" and len(refusals) > 3
    assert all("its limit of 64 open files. Raise" in refusal for refusal in refusals)


async def test_a_low_soft_limit_is_raised(broker, namespace, tmp_path):
    (tmp_path / "low_limit.py").write_text(
        "from resource import *\nsetrlimit(RLIMIT_NOFILE, (64, getrlimit(RLIMIT_NOFILE)[1]))\n"
    )
    async with Stage(broker.address, namespace, tmp_path, partitions=12) as stage:
        process = await stage.spawn(COUNTER, "low_limit", PYTHONPATH=os.pathsep.join(map(str, (tmp_path, ROOT))))
        assert await stage.count("key") == [1]
        soft, hard = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
        assert soft == hard
