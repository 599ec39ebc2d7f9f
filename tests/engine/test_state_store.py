"""A state store that keeps rows waiting in memory answers as a plain table does, and is never ahead of its commits."""

import random
from collections import Counter

import pytest

from sagabus.worker import rows
from sagabus.worker.state_store import FAR, StateStore
from sagabus.worker.store import MemoryStore

KEYS = [b"k%d" % number for number in range(12)]


def check(store, table, chance):
    """Some of its answers, since a scan writes what waits."""
    key, tag, time = chance.choice(KEYS), chance.choice([b"a", b"b"]), chance.randrange(8)
    assert store.get(key) == table.get(key)
    wakes = sorted((int(value[rows.WAKE]), key) for key, value in table.items() if int(value[rows.WAKE]))
    assert store.next_wake(-1) <= (wakes[0][0] if wakes else FAR)
    if chance.random() < 0.1:
        assert list(store.scan(b"k")) == sorted(table.items())
        assert list(store.tagged(tag)) == sorted(key for key, value in table.items() if value[rows.TAG] == tag)
        assert store.due(time, 100) == [key for wake, key in wakes if wake <= time]
        assert (store.next_wake(time) <= time) == any(wake <= time for wake, _ in wakes)


@pytest.mark.parametrize("room", [0, 2000, 10**6])
@pytest.mark.parametrize("seed", range(10))
def test_it_answers_as_a_plain_table_and_a_crash_leaves_a_whole_commit(seed, room):
    chance, disk, tables = random.Random(seed), MemoryStore(), [{}]
    store = StateStore(disk, room)
    for offset in range(1, 300):
        changed = {
            key: chance.choice(
                [None, rows.pack(b"%d" % offset, chance.randrange(8), chance.choice([b"a", b"b", b"-"]))]
            )
            for key in chance.sample(KEYS, chance.randrange(4))
        }
        replaced = store.stage(changed)
        check(store, tables[-1], chance)
        found = StateStore(disk)
        assert dict(found.scan(b"")) == tables[found.offset]
        assert +Counter(found.counts) == Counter(value[rows.TAG] for value in tables[found.offset].values())
        store.write(changed, replaced, offset, "lineage")
        tables.append({key: value for key, value in (tables[-1] | changed).items() if value})
        check(store, tables[-1], chance)
    store.close()
    assert dict(StateStore(disk).scan(b"")) == tables[-1]


def test_a_row_that_comes_and_goes_is_never_written():
    store = StateStore(disk := MemoryStore(), 10**6)
    written = []
    disk.write = written.extend
    for offset, value in enumerate([rows.pack(b"1", 5, b"a"), rows.pack(b"2", 6, b"b"), None]):
        store.write({b"k": value}, store.stage({b"k": value}), offset, "lineage")
    store.close()
    assert [key for key, _ in written] == [b"p"]
