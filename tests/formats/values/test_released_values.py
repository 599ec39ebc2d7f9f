"""Keys, bytes and starts as release 0.1.0 stored them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import create_engine

from sagabus import Conflict, Started
from tests.formats import fixture
from tests.formats.values import services as s
from tests.sql.bank import scalar
from tests.support.processes import ROOT

FOLDER = Path(__file__).parent


@pytest.fixture
def engine(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/stock.db")
    with engine.connect() as db:
        db.connection.driver_connection.executescript((FOLDER / "stock.sql").read_text())
    yield engine
    engine.dispose()


@pytest.fixture
def box(engine):
    with fixture.load(fixture.read(FOLDER / "log.jsonl")) as box:
        box.deploy(*s.everything(engine))
        yield box


def stock(box, engine):
    return box.wait(box.client.state("stock", s.Depot.NORTH, s.Shelf)).taken, scalar(engine, "SELECT pieces FROM shelf")


@pytest.mark.parametrize("kind", s.KEYS)
def test_a_key_keeps_its_state_and_its_recorded_answers(box, kind):
    (participant, command), (_, given, equal) = s.TALLIES[kind], s.KEYS[kind]

    def count(key, idempotency_key):
        return box.wait(box.client.call(command(key=key), "p", idempotency_key=idempotency_key)).count

    assert [count(given, "first"), count(equal, "second"), count(given, "first")] == [1, 2, 1]
    box.crash()
    assert count(given, "third") == 3
    assert box.wait(box.client.state(participant.name, equal, s.Tally)).count == 3


def test_runs_in_flight_are_undone_on_the_key_that_they_changed(box, engine):
    runs = [box.client.run("order", "waiting"), box.client.run("order", "command-unread"), box.start(s.ORDER, "new")]
    assert stock(box, engine) == (4, 6)
    for run in runs:
        box.signal(run, s.Rejected())
        assert box.result(run).status == "compensated"
    assert stock(box, engine) == (1, 9)
    assert scalar(engine, "SELECT count(DISTINCT key) FROM sagabus_state") == 1


def test_nested_bytes_are_read_as_they_were_written(box):
    box.signal(run := box.client.run("order", "waiting"), s.Approved())
    assert box.result(run).result == b"abcd\xff".hex()


@pytest.mark.parametrize("process_id", ["completed", "waiting"])
def test_a_repeated_start_joins_and_another_does_not(box, process_id):
    box.signal(box.client.run("order", "waiting"), s.Approved())
    assert box.result(box.start(s.ORDER, process_id)).status == "completed"
    with pytest.raises(Conflict):
        box.result(box.start(s.ORDER.model_copy(update={"tags": {"red", "green", "pink"}}), process_id))
    assert len(box.sent(Started)) == 3


def test_a_start_that_is_known_only_by_its_digest_joins_under_any_hash_seed():
    test = f"{__file__}::test_a_repeated_start_joins_and_another_does_not[completed]"
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-m", "pytest", test], cwd=ROOT, env=environment, check=True, timeout=120)
