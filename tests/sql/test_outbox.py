"""What every outbox does in a sandbox. An idempotency key names one message, whoever sends it."""

from datetime import timedelta

import pytest

from sagabus import BadInput, Participant, Saga
from tests.sql.bank import Buy, GiveBack, Noted


@pytest.mark.parametrize("process_id", [None, "p"])
@pytest.mark.parametrize(("method", "message"), [("send", GiveBack(cents=1)), ("publish", Noted())])
def test_copies_are_handled_once(sandbox, store, method, message, process_id):
    outbox, till, handled = store.outbox("shop"), Participant("till"), []

    @till.handle
    def give_back(command: GiveBack) -> None:
        handled.append(command)

    @till.on
    def note(event: Noted) -> None:
        handled.append(event)

    box = sandbox(outbox, till, partitions=4)
    for key in "a", "a", "b", None, None:
        store.commit(getattr(outbox, method)(message, process_id, idempotency_key=key))
    box.wait(getattr(box.client, method)(message, process_id, idempotency_key="b"))
    assert (len(box.sent(type(message))), len(handled)) == (6, 4)


def test_copies_of_a_signal_end_one_wait(sandbox, store):
    outbox, saga = store.outbox("shop"), Saga("buy", version="1.0.0", start=Buy)
    saga.wait(Noted, name="first", timeout=60)
    saga.wait(Noted, name="second", timeout=60)
    box = sandbox(outbox, saga)
    run = box.start(Buy(cents=1), "p")
    for _ in range(2):
        store.commit(outbox.signal("buy", "p", Noted(), idempotency_key="a"))
    assert box.status(run).steps == ["second"]
    box.signal(run, Noted(), idempotency_key="a")
    assert box.status(run).steps == ["second"]


def test_a_bad_key_is_refused_before_it_is_stored(store):
    with pytest.raises(BadInput, match="idempotency key"):
        store.outbox("shop").publish(Noted(), idempotency_key="")


def test_rows_reach_a_sandbox_before_its_next_call_and_a_long_wait_is_quick(sandbox, store):
    outbox, saga = store.outbox("shop"), Saga("buy", version="1.0.0", start=Buy)
    saga.wait(Noted, timeout=timedelta(weeks=1))
    box = sandbox(outbox, saga)
    store.commit(outbox.start(Buy(cents=1), "p"))
    assert box.status(run := box.client.run("buy", "p")).status == "running" and box.now == 0
    assert box.result(run).cause.kind == "timeout"
