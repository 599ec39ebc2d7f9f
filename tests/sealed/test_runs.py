"""What becomes of a run whose handler lets each error escape, in the sandbox."""

import asyncio
import shutil
from types import SimpleNamespace

import pytest

from sagabus import (
    Blob,
    Blobs,
    Command,
    Conflict,
    Context,
    Event,
    Forgotten,
    Participant,
    Retry,
    Saga,
    Sealed,
    Vault,
)
from sagabus.client import dead
from sagabus.wire.marks import Signature
from tests.cases.conftest import invariants as checked
from tests.sealed.kit import HOME, Address, new_key, tampered

invariants = checked
KEY = new_key()


class Order(Command, type="parcels.order"):
    to: Sealed[Address]
    label: Blob


class Pay(Command, type="depot.pay"): ...


class Refund(Command, type="depot.refund"): ...


class Ship(Command, type="depot.ship"):
    order: Order


class Recall(Command, type="depot.recall"):
    order: Order


class Ordered(Event, type="parcels.ordered"):
    order: Order


class Labelled(Event, type="depot.labelled"): ...


def pay() -> Pay:
    return Pay()


def refund() -> Refund:
    return Refund()


def ship(order: Order) -> Ship:
    return Ship(order=order)


def recall(order: Order) -> Recall:
    return Recall(order=order)


@pytest.fixture
def depot(tmp_path):
    """Its handlers use whichever vault and store it has at the time."""
    depot = SimpleNamespace(did=[], participant=Participant("depot"), folder=tmp_path, recall_opens=False)
    depot.vault = Vault(f"sqlite:///{tmp_path}/vault.db", keys=[KEY])
    depot.blobs = Blobs(tmp_path / "blobs", vault=depot.vault)
    depot.order = Order(to=depot.vault.seal(HOME, subject="c7"), label=depot.blobs.put(b"label"))

    @depot.participant.handle
    async def money(command: Pay | Refund) -> None:
        depot.did.append(type(command).__name__)

    @depot.participant.handle
    async def send(command: Ship) -> None:
        async with asyncio.TaskGroup() as group:
            label = group.create_task(depot.blobs.get(command.order.label))
            to = group.create_task(depot.vault.open(command.order.to))
        depot.did.append((to.result(), label.result()))

    @depot.participant.handle
    def call_back(command: Recall) -> None:
        depot.did.append(depot.vault.open(command.order.to) if depot.recall_opens else "Recall")

    @depot.participant.on
    def label(event: Ordered) -> Labelled:
        depot.vault.open(event.order.to)
        return Labelled()

    return depot


def parcels(**options):
    saga = Saga("parcels", version="1.0.0", start=Order)
    saga.step(pay, compensate=refund)
    saga.step(ship, compensate=recall, **options)
    return saga


def wrong_master_key(depot):
    depot.vault = Vault(f"sqlite:///{depot.folder}/vault.db", keys=[new_key()])
    return "needs master key"


def empty_database(depot):
    depot.vault = Vault(f"sqlite:///{depot.folder}/other.db", keys=[KEY])
    return "holds no vault"


def database_down(depot):
    depot.vault = Vault(f"sqlite:///{depot.folder}/unmounted/vault.db", keys=[KEY])
    return "Unreachable: The vault's database"


def missing_blob(depot):
    shutil.rmtree(depot.folder / "blobs" / depot.order.label.sha256)
    return "is missing from"


def altered_blob(depot):
    next(depot.folder.glob("blobs/*/*")).write_bytes(b"libel")
    return "was altered"


@pytest.mark.parametrize("fault", [wrong_master_key, empty_database, database_down, missing_blob, altered_blob])
def test_a_fault_leaves_the_run_stuck_until_it_is_mended(sandbox, depot, fault):
    right, box = depot.vault, sandbox(parcels(), depot.participant)
    cause = fault(depot)
    run = box.start(depot.order)
    box.advance(3600)
    assert cause in box.status(run).stuck and depot.did == ["Pay"]

    depot.vault = right
    depot.blobs.put(b"label")
    box.advance(300)
    assert (box.result(run).status, depot.did) == ("completed", ["Pay", (HOME, b"label")])


def test_a_short_outage_calls_nobody(sandbox, depot):
    right, box = depot.vault, sandbox(parcels(), depot.participant)
    database_down(depot)
    run = box.start(depot.order)
    box.advance(5)
    assert box.status(run).status == "running"
    depot.vault = right
    assert box.result(run).status == "completed"


def test_a_changed_ciphertext_is_for_an_operator_who_can_cancel(sandbox, depot):
    box = sandbox(parcels(retry=Retry.none()), depot.participant)
    run = box.start(Order(to=tampered(depot.order.to), label=depot.order.label))
    box.advance(3600)
    assert "was changed after it was sealed" in box.status(run).stuck
    box.wait(run.cancel())
    assert (box.result(run).status, depot.did) == ("compensated", ["Pay", "Recall", "Refund"])


def test_a_timeout_still_counts(sandbox, depot):
    box = sandbox(parcels(timeout=900), depot.participant)
    database_down(depot)
    run = box.start(depot.order)
    box.advance(901)
    assert box.result(run).cause.kind == "timeout"


def test_a_local_step_waits_too(sandbox, depot):
    def check(order: Order) -> None:
        depot.did.append(depot.vault.open(order.to))

    saga = Saga("parcels", version="1.0.0", start=Order)
    saga.local(check, read_only=True)
    right, box, cause = depot.vault, sandbox(saga), wrong_master_key(depot)
    run = box.start(depot.order)
    box.advance(3600)
    assert cause in box.status(run).stuck
    depot.vault = right
    box.wait(run.retry())
    assert (box.result(run).status, depot.did) == ("completed", [HOME])


async def replay(client):
    index = dead.Index(client, "depot")
    await index.refresh()
    await dead.replay(index, dead.Query().oldest_first(index), Signature(who="ann"))


def test_a_wait_for_a_reaction_is_stuck_until_its_dead_letter_is_replayed(sandbox, depot):
    saga = Saga("parcels", version="1.0.0", start=Ordered)
    saga.wait(Labelled, compensate=refund)
    right, box, cause = depot.vault, sandbox(saga, depot.participant), wrong_master_key(depot)
    run = box.start(Ordered(order=depot.order), saga="parcels")
    box.advance(3600)
    (letter,) = box.dead_letters()
    assert cause in box.status(run).stuck and cause in letter.reason and depot.did == []
    depot.vault = right
    box.wait(replay(box.client))
    assert box.result(run).status == "completed"


def test_a_forgotten_subject_rolls_its_run_back(sandbox, depot):
    box = sandbox(parcels(), depot.participant)
    depot.vault.forget("c7")
    outcome = box.result(box.start(depot.order))
    assert (outcome.status, depot.did) == ("compensated", ["Pay", "Recall", "Refund"])
    assert outcome.cause.kind == "error" and Forgotten.__name__ in outcome.cause.message


def test_forgotten_in_a_compensation_is_for_an_operator(sandbox, depot):
    box, depot.recall_opens = sandbox(parcels(), depot.participant), True
    depot.vault.forget("c7")
    run = box.start(depot.order)
    box.advance(3600)
    assert 'The compensation of "ship": Forgotten' in box.status(run).stuck
    box.wait(run.resolve("done"))
    assert (box.result(run).status, depot.did) == ("compensated", ["Pay", "Refund"])


def test_a_start_that_is_sealed_and_put_again_is_the_same_start(sandbox, depot):
    def order(address):
        return Order(to=depot.vault.seal(address, subject="c7"), label=depot.blobs.put(b"label", subject="c7"))

    box = sandbox(parcels(), depot.participant)
    assert [box.result(box.start(order(HOME), "order-1")).status for _ in range(2)] == ["completed"] * 2
    assert depot.did == ["Pay", (HOME, b"label")]
    with pytest.raises(Conflict, match=r"to\.sealed"):
        box.result(box.start(order(Address(street="elsewhere")), "order-1"))


def test_a_sealed_value_can_be_the_result_of_a_block_and_of_a_run(sandbox, vault, depot):
    class Looked(Event, type="parcels.looked"):
        to: Sealed[Address]

    async def look_up(ctx: Context) -> Looked:
        return Looked(to=await ctx.run("look", lambda: vault.seal(HOME, subject="c7")))

    def result(looked: Looked) -> Sealed[Address]:
        return looked.to

    saga = Saga("parcels", version="1.0.0", start=Ordered)
    saga.local(look_up)
    saga.result(result)
    box = sandbox(saga)
    assert (
        vault.open(box.result(box.start(Ordered(order=depot.order), saga="parcels")).result_as(Sealed[Address])) == HOME
    )
