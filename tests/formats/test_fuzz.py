import json
import subprocess
import sys

from tests.support.processes import ROOT


def fuzz(kind, count):
    command = [sys.executable, "-m", "tests.formats.fuzz", kind, "1", str(count)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_spoiled_record_is_handled_or_dead_lettered_and_the_partition_goes_on():
    tally = fuzz("records", 2000)
    assert 200 < tally["dead letters"] < tally["inputs"] == 2000


def test_a_sound_record_with_one_spoiled_header_is_committed_or_dead_lettered():
    tally = fuzz("headers", 2000)
    assert 200 < tally["dead letters"] < tally["inputs"] / 2 == 1000


def test_a_spoiled_row_is_refused_or_stops_no_other():
    tally = fuzz("rows", 40)
    assert 0 < tally["refused"] < tally["inputs"] == 40
