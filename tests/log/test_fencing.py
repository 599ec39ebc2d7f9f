"""Taking a partition over from an owner whose partitions share one writer, on Kafka and in memory."""

import contextlib

import pytest

from sagabus import Refused, Unavailable
from sagabus.log.base import Fenced
from sagabus.worker import checkpoint
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.fencing import fence
from sagabus.worker.restore import restore
from sagabus.worker.rows import pack
from sagabus.worker.state_store import StateStore
from sagabus.worker.store import MemoryStore, StoreFailed
from tests.support import until_async
from tests.support.logs import rows


def naming(writer):
    return [(checkpoint.KEY, Checkpoint("lineage", 1, writer=writer).encode(), [])]


async def own(bench, state, name):
    """Claim the partition, and return the shared writer."""
    shared = await bench.writer(f"service.{name}")
    with contextlib.closing(await fence(bench.log, state, {name})) as claimant:
        await claimant.write({state: naming(name)})
    return shared


@pytest.fixture
async def state(bench):
    return await bench.partition("service.state")


async def test_a_successor_fences_the_shared_writer(bench, state):
    old = await own(bench, state, "old")
    new = await own(bench, state, "new")
    with pytest.raises(Fenced):
        await old.write({state: naming("old")})
    await new.write({state: rows(b"new")})
    assert await bench.values(state) == [naming("old")[0][1], naming("new")[0][1], b"new"]


async def test_a_claim_that_is_overtaken_does_not_commit(bench, state):
    with contextlib.closing(await fence(bench.log, state, {"slow"})) as slow:
        await own(bench, state, "quick")
        with pytest.raises(Fenced):
            await slow.write({state: naming("slow")})


async def test_a_claim_commits_only_if_it_follows_what_was_restored(bench, state):
    await own(bench, state, "old")
    with contextlib.closing(await fence(bench.log, state, {"new"})) as claimant:
        await restore(bench.log, state, StateStore(MemoryStore()), lambda _: None, claimant=claimant)
        await (await bench.writer()).write({state: naming("unseen")})
        with pytest.raises(Unavailable, match="nothing was committed"):
            await claimant.write({state: naming("new")})
    (await fence(bench.log, state, set())).close()
    assert await bench.values(state) == [naming("old")[0][1], naming("unseen")[0][1]]


@pytest.mark.parametrize(("last_named", "successor"), [("", "new"), ("old", "old")])
async def test_a_writer_that_let_go_or_takes_it_again_goes_on_with_other_partitions(
    bench, state, last_named, successor
):
    old, other = await own(bench, state, "old"), await bench.partition("other")
    offset = (await old.write({state: naming(last_named)}))[state]

    async def is_visible():
        return await bench.log.stable_end(state) > offset

    await until_async(is_visible)
    (await fence(bench.log, state, {successor})).close()
    await old.write({other: rows(b"still ours")})
    assert await bench.values(other) == [b"still ours"]


async def test_the_owner_is_found_behind_aborted_records_and_its_open_transaction_is_settled(bench, state):
    await own(bench, state, "old")
    for _ in range(2):  # the second aborts the first
        await bench.leave_open("service.old", state, rows(b"never") * 1000 + naming("nobody"))
    assert await bench.log.stable_end(state) < (await bench.log.ends([state]))[state] - 1000
    (await fence(bench.log, state, set())).close()
    assert await bench.values(state) == [naming("old")[0][1]]


async def test_one_that_has_lost_its_right_fences_no_owner(bench, state):
    owner = await own(bench, state, "owner")
    with pytest.raises(ZeroDivisionError):
        await fence(bench.log, state, set(), check=lambda: 1 / 0)
    await owner.write({state: rows(b"goes on")})
    assert (await bench.values(state))[-1] == b"goes on"


async def test_a_restore_that_another_owner_and_compaction_overtake_is_begun_again(memory):
    """As when a process freezes in its restore. It must not take what is missing for a damaged topic, and exit."""
    state, old = await memory.partition("service.state"), await memory.writer()
    partition, names = memory.log.cluster.partition(state), [b"r%d" % number for number in range(5000)]

    def commit(values, count):
        end = checkpoint.KEY, Checkpoint("lineage", 1, rows=count).encode(), []
        return [*((key, value, []) for key, value in values.items()), end]

    def overtake(_):
        for record in commit(dict.fromkeys(names), 0):
            partition.append(record, 0, 0, None)
        partition.compact()

    await old.write({state: commit(dict.fromkeys(names, pack(b"1")), len(names))})
    with pytest.raises(StoreFailed, match="while another process wrote"):
        await restore(memory.log, state, StateStore(MemoryStore()), overtake)
    assert (await restore(memory.log, state, StateStore(MemoryStore()), lambda _: None)).rows == 0
    await old.write({state: commit({}, 1)})
    with pytest.raises(Refused, match="has 0 rows, but 1 were committed"):
        await restore(memory.log, state, StateStore(MemoryStore()), lambda _: None)


async def test_a_restore_of_a_compacted_topic_that_is_interrupted_goes_on_where_it_was(memory):
    def interrupt(remaining):
        if remaining < 10_000:
            raise Unavailable("Interrupted.")

    state, disk, remaining = await memory.partition("service.state"), MemoryStore(), []
    table = [(b"r%05d" % number, pack(b"1"), []) for number in range(30_000)]
    last = checkpoint.KEY, Checkpoint("lineage", 1, rows=len(table)).encode(), []
    await (await memory.writer()).write({state: [*table, last]})
    with pytest.raises(Unavailable, match="Interrupted"):
        await restore(memory.log, state, StateStore(disk), interrupt)
    assert (store := StateStore(disk)).lineage == "lineage"
    assert (await restore(memory.log, state, store, remaining.append)).rows == 30_000
    assert max(remaining) < 20_000
