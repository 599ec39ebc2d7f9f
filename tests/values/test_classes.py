"""Which class a result or failure is read as, when several have its wire type."""

import itertools

import pytest
from pydantic import create_model

from sagabus import BadInput, Command, Event, Failure, RunInfo, Saga
from sagabus.wire.builtin import Payload
from tests.cases.kit import Go, job

_numbers = itertools.count()


def message(name, kind, base=Event, **fields):
    return create_model(name, __base__=base, __cls_kwargs__={"type": kind}, **fields)


@pytest.fixture
def kind():
    return f"twins.type-{next(_numbers)}"


@pytest.mark.parametrize("meant", [0, 1])
def test_a_sandbox_reads_by_its_own_sagas(sandbox, kind, meant):
    paid = [message(name, kind) for name in "AB"][meant]

    def result() -> paid:
        return paid()

    saga = job()
    saga.sleep(1)
    saga.result(result)
    box = sandbox(saga)
    run = box.start(Go())
    assert type(box.result(box.client.run("job", run.process_id)).result) is paid
    assert type(box.status(run).result.read()) is paid


@pytest.mark.parametrize("meant", [0, 1])
def test_a_cause_is_read_by_the_sagas_own_classes(sandbox, kind, meant):
    declined, seen = [message(name, kind, Failure) for name in "AB"][meant], []

    def pay() -> declined | None:
        return declined()

    def undo(info: RunInfo) -> None:
        seen.append(info.cause.failure)

    saga = job()
    saga.local(lambda: None, compensate=undo, name="hold")
    saga.local(pay)
    box = sandbox(saga)
    assert [box.result(box.start(Go())).cause.failure, *seen] == 2 * [declined()]


def test_a_client_reads_by_the_answers_of_the_start_that_it_sent(sandbox, kind):
    theirs, ours, _ = (message(name, kind) for name in "ABC")

    def result() -> theirs:
        return theirs()

    saga = Saga("pay", version="1.0.0", start=message("Start", "pay.begin", Command[theirs]))
    saga.sleep(1)
    saga.result(result)
    box = sandbox(saga)
    assert type(box.result(box.start(message("Ours", "pay.begin", Command[ours])())).result) is ours


def test_a_class_that_is_defined_again_replaces_the_earlier(kind):
    _, again = message("A", kind), message("A", kind)
    assert type(Payload(type=kind, text="{}").read()) is again


@pytest.mark.parametrize("order", [list, reversed])
def test_the_version_that_fits_the_payload_is_taken(kind, order):
    versions = [("Old", {"cents": int}), ("New", {"cents": int, "fee": (int, 0)})]
    classes = {name: message(name, kind, **fields) for name, fields in order(versions)}
    assert type(Payload(type=kind, text='{"cents": 1}').read()) is classes["Old"]
    assert type(Payload(type=kind, text='{"cents": 1, "fee": 0}').read()) is classes["New"]


def test_a_subclass_is_taken_for_its_base(kind):
    derived = message("B", kind, message("A", kind))
    assert type(Payload(type=kind, text="{}").read()) is derived


def test_classes_that_fit_alike_are_named(kind):
    _, first = message("B", kind), message("A", kind)
    with pytest.raises(BadInput, match=r"\.A, .*\.B\. Name the one that you mean, with `outcome.result_as"):
        Payload(type=kind, text="{}").read()
    assert Payload(type=kind, text="{}").read(first) == first()
