"""`python -m tests.oldest [PYTEST_ARGUMENT...]`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.oldest.cluster import OLDEST, ZooKeeperCluster
from tests.support.processes import ROOT

SUITE = ["tests/oldest/checks.py", "tests/log", "tests/kafka", "tests/repartition", "tests/client"]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ZooKeeperCluster(Path(folder), OLDEST) as cluster:
        print(f"Kafka {OLDEST} with ZooKeeper and two brokers, at {cluster.address}", flush=True)
        command = [sys.executable, "-m", "pytest", "-p", "tests.oldest", *(sys.argv[1:] or SUITE)]
        status = subprocess.call(command, cwd=ROOT, env=os.environ | {"SAGABUS_TEST_BROKERS": cluster.address})
    sys.exit(status)
