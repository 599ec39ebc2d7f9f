import random

import pytest

from sagabus.log.memory.cluster import MemoryRecord
from sagabus.worker.checkpoint import KEY, Checkpoint
from sagabus.worker.replay import Replay
from sagabus.worker.rows import pack
from sagabus.worker.state_store import StateStore
from sagabus.worker.store import MemoryStore, StoreFailed

STATE = "namespace.service.state", 0


def records(first, rows):
    return [MemoryRecord(0, offset, 0, key, value, [], None) for offset, (key, value) in enumerate(rows, first)]


def checkpoint(rows, lineage="lineage"):
    return KEY, Checkpoint(lineage, 1, rows=rows).encode()


def apply(replay, records):
    replay.add(records)
    replay.apply()


def test_a_store_that_is_left_in_the_middle_of_a_large_commit_reads_all_of_it_again():
    first = records(7, [checkpoint(0)])
    second = records(9, [*((b"%d" % number, pack(b"1")) for number in range(2500)), checkpoint(2500)])
    apply(replay := Replay(STATE, store := StateStore(disk := MemoryStore())), first)
    replay.add(second)
    replay.step()
    store.close()
    store = StateStore(disk)
    assert (replay.has_steps(), store.offset) == (True, 7)
    apply(replay := Replay(STATE, store), first + second)
    assert (replay.counts(), store.offset) == ((2500, 2500), 2509)


def test_rows_wait_for_the_checkpoint_of_their_commit():
    replay = Replay(STATE, store := StateStore(MemoryStore()))
    one, two = pack(b"1"), pack(b"2")
    apply(replay, records(0, [(b"a", one), checkpoint(1), (b"a", None), (b"b", one)]))
    assert (dict(store.scan(b"")), store.offset, replay.has_drifted()) == ({b"a": one}, 1, False)
    apply(replay, records(4, [(b"c", one), checkpoint(2), (b"b", two), checkpoint(2), (b"c", two)]))
    assert (dict(store.scan(b"")), store.offset, replay.has_drifted()) == ({b"b": two, b"c": one}, 7, False)
    apply(replay, records(9, [checkpoint(1)]))
    assert replay.has_drifted()


@pytest.mark.parametrize(("count", "size"), [(30_000, 1), (40, 1_000_000)])
def test_rows_whose_checkpoints_are_compacted_away_do_not_gather_in_memory(count, size):
    replay, value = Replay(STATE, store := StateStore(MemoryStore())), pack(b"1" * size)
    for first in range(0, count, 10):
        apply(replay, records(first, [(b"%08d" % number, value) for number in range(first, first + 10)]))
    assert sum(store.counts.values()) >= count / 2 and not replay.has_drifted()
    apply(replay, records(count, [checkpoint(count)]))
    assert replay.counts() == (count, count)


@pytest.mark.parametrize("expected", [10, 3000], ids=["a full filter", "a sparse one"])
def test_a_new_store_is_indexed_as_if_every_row_had_been_looked_up(expected):
    chance, disks = random.Random(1), (MemoryStore(), MemoryStore())
    filled, plain = (Replay(STATE, StateStore(disk)) for disk in disks)
    filled.fill(3000 - expected, 3000, "lineage")
    for first in range(0, 4000, 10):
        values = [chance.choice((None, pack(b"1", chance.randrange(3), chance.choice((b"a", b"b"))))) for _ in range(9)]
        commit = records(first, [*((b"%d" % chance.randrange(900), value) for value in values), checkpoint(0)])
        apply(filled, commit)
        apply(plain, commit)
    assert list(disks[0].scan(b"", b"\xff")) == list(disks[1].scan(b"", b"\xff")) != []


def test_a_store_takes_nothing_of_another_lineage():
    store = StateStore(MemoryStore())
    apply(Replay(STATE, store), records(0, [checkpoint(0)]))
    with pytest.raises(StoreFailed, match="another topic"):
        apply(Replay(STATE, store), records(0, [(b"a", pack(b"1")), checkpoint(1, "another")]))
    assert store.get(b"a") is None
