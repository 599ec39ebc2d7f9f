"""An idempotency key names one message, whether an outbox or a client sends it."""

import pytest
from sqlalchemy import create_engine

from sagabus import BadInput, Participant, Saga
from sagabus.sql import SqlOutbox, metadata
from tests.sql.bank import Buy, GiveBack, Noted


@pytest.fixture
def engine(tmp_path):
    metadata.create_all(engine := create_engine(f"sqlite:///{tmp_path}/shop.db"))
    yield engine
    engine.dispose()


@pytest.mark.parametrize("process_id", [None, "p"])
@pytest.mark.parametrize(("method", "message"), [("send", GiveBack(cents=1)), ("publish", Noted())])
def test_copies_are_handled_once(sandbox, engine, method, message, process_id):
    outbox, till, handled = SqlOutbox("shop", engine), Participant("till"), []

    @till.handle
    def give_back(command: GiveBack) -> None:
        handled.append(command)

    @till.on
    def note(event: Noted) -> None:
        handled.append(event)

    box = sandbox(outbox, till, partitions=4)
    with engine.begin() as db:
        for key in "a", "a", "b", None, None:
            db.execute(getattr(outbox, method)(message, process_id, idempotency_key=key))
    box.advance(1)
    box.wait(getattr(box.client, method)(message, process_id, idempotency_key="b"))
    assert (len(box.sent(type(message))), len(handled)) == (6, 4)


def test_copies_of_a_signal_end_one_wait(sandbox, engine):
    outbox, saga = SqlOutbox("shop", engine), Saga("buy", version="1.0.0", start=Buy)
    saga.wait(Noted, name="first", timeout=60)
    saga.wait(Noted, name="second", timeout=60)
    box = sandbox(outbox, saga)
    run = box.start(Buy(cents=1), "p")
    with engine.begin() as db:
        for _ in range(2):
            db.execute(outbox.signal("buy", "p", Noted(), idempotency_key="a"))
    box.advance(1)
    assert box.status(run).steps == ["second"]
    box.signal(run, Noted(), idempotency_key="a")
    assert box.status(run).steps == ["second"]


def test_a_bad_key_is_refused_before_it_is_stored(engine):
    with pytest.raises(BadInput, match="idempotency key"):
        SqlOutbox("shop", engine).publish(Noted(), idempotency_key="")
