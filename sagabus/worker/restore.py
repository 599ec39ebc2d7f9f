"""Bringing a partition's state store up to its state topic. The caller has fenced every other writer."""

from collections.abc import Callable
from contextlib import aclosing

from sagabus.errors import Refused
from sagabus.log.base import Log, TopicPartition, Writer
from sagabus.log.reading import read
from sagabus.worker import checkpoint
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.rows import check_format
from sagabus.worker.state_store import StateStore
from sagabus.worker.store import StoreFailed


async def restore(
    log: Log,
    state: TopicPartition,
    store: StateStore,
    progress: Callable[[int], None],
    topic_id: str = "",
    claimant: Writer | None = None,
) -> Checkpoint | None:
    """Return the last checkpoint, or None if the table begins afresh. Raises `StoreFailed` if the store is stale.

    The next write of `claimant` then commits only if it directly follows what was restored.
    """
    # Asked only after fencing: until the old owner's transaction is settled, the high watermark can still move.
    start, end = (await log.starts([state]))[state], (await log.ends([state]))[state]
    if claimant:
        # Only the true leader can take a write, so this holds whichever broker the reads came from.
        claimant.expect(state, end)
    fresh = not store.lineage and not store.counts
    if not fresh and not (store.lineage and store.offset < end):
        raise _stale(state, "is unfinished, or ahead of the state topic")
    last = await _replay(log, state, store, (max(start, store.offset), end), progress)
    if last is None and not fresh:
        raise _stale(state, "is of another topic or cluster")
    stored, expected = sum(store.counts.values()), last.rows if last else 0
    # A worker writes by name, so for a moment it may have gone on committing to a topic that was created anew.
    is_of_old_topic = last is not None and topic_id not in ("", last.topic_ids.get(state[0], topic_id))
    if is_of_old_topic and not fresh:
        raise _stale(state, "is of an earlier topic of that name")
    if is_of_old_topic and stored != expected:
        return None
    if stored != expected and not fresh:
        raise _stale(state, "has missed rows or deletions")
    # A process that froze in here may have lost the partition, and compaction then removes what it had yet to read.
    if stored != expected and (await log.ends([state]))[state] != end:
        raise _stale(state, "was being restored while another process wrote to the state topic")
    if stored != expected:
        raise Refused(
            f"Partition {state[1]} of {state[0]} has {stored:,} rows, but {expected:,} were committed. Records were "
            "deleted from it or written into it. Restore the topic from a backup; see docs/production.md."
        )
    return last


async def _replay(
    log: Log, state: TopicPartition, store: StateStore, span: tuple[int, int], progress: Callable[[int], None]
) -> Checkpoint | None:
    # A new store takes whatever comes: an adopted topic can begin with rows of an earlier lineage.
    last, lineage = None, store.lineage
    async with aclosing(read(log, {state: span[0]}, {state: span[1]})) as fetches:
        async for _, records in fetches:
            rows = {check_format(record.key, record.value, state[0]): record.value for record in records}
            offset = store.offset
            if latest := rows.pop(checkpoint.KEY, None):
                last = Checkpoint.decode(latest)
                if lineage not in ("", last.lineage):
                    raise _stale(state, "is of another topic or cluster")
                offset = next(record.offset for record in reversed(records) if record.key == checkpoint.KEY)
            store.write(rows, store.stage(rows), offset, last.lineage if last else store.lineage)
            progress(span[1] - records[-1].offset)
    progress(0)
    return last


def _stale(state: TopicPartition, why: str) -> StoreFailed:
    return StoreFailed(f"The state store of partition {state[1]} of {state[0]} {why}.")
