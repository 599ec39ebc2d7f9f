"""Bringing a partition's state store up to its state topic."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import Log, TopicPartition, Writer, open_transaction
from sagabus.log.reading import read
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.fencing import last_checkpoint
from sagabus.worker.replay import Replay
from sagabus.worker.state_store import StateStore

DRIFTED = "has missed rows or deletions"
# Seconds. Fencing settles a transaction in a few milliseconds, unless its markers wait for a new leader.
SETTLING_PATIENCE, _SETTLING_POLL = 15.0, 0.01


async def restore(
    log: Log,
    state: TopicPartition,
    store: StateStore,
    progress: Callable[[int], None],
    topic_id: str = "",
    claimant: Writer | None = None,
) -> Checkpoint | None:
    """Return the last checkpoint, or None if the table begins afresh. Raises `StoreFailed` if the store is stale.

    The caller has fenced every other writer. The next write of `claimant` commits only if it follows what was restored.
    """
    fresh, replay = store.is_new(), Replay(state, store)
    # Asked only after fencing: until the old owner's transaction is settled, the high watermark can still move.
    start, end = await unread(log, replay)
    await _await_settling(log, state, end)
    if claimant:
        # Only the true leader can take a write, so this holds whichever broker the reads came from.
        claimant.expect(state, end)
    async with aclosing(read(log, {state: start}, {state: end})) as fetches:
        async for _, records in fetches:
            replay.add(records)
            replay.apply()
            progress(end - records[-1].offset)
    replay.finish()
    replay.apply()
    progress(0)
    last, (stored, expected) = replay.last, replay.counts()
    if last is None and not fresh:
        raise replay.stale("is of another topic or cluster")
    # A worker writes by name, so for a moment it may have gone on committing to a topic that was created anew.
    is_of_old_topic = last is not None and topic_id not in ("", last.topic_ids.get(state[0], topic_id))
    if is_of_old_topic and not fresh:
        raise replay.stale("is of an earlier topic of that name")
    if is_of_old_topic and stored != expected:
        return None
    if stored != expected and not fresh:
        raise replay.stale(DRIFTED)
    # A process that froze in here may have lost the partition, and compaction then removes what it had yet to read.
    if stored != expected and (await log.ends([state]))[state] != end:
        raise replay.stale("was being restored while another process wrote to the state topic")
    if stored != expected:
        raise Refused(
            f"Partition {state[1]} of {state[0]} has {stored:,} rows, but {expected:,} were committed. Records were "
            "deleted from it or written into it. Restore the topic from a backup; see docs/production.md."
        )
    return last


async def unread(log: Log, replay: Replay) -> tuple[int, int]:
    """The offsets between which the store has yet to read."""
    state, store = replay.state, replay.store
    start, end = (await log.starts([state]))[state], (await log.ends([state]))[state]
    if store.is_new():
        last = await last_checkpoint(log, state, await log.stable_end(state)) if end > start else None
        replay.fill(start, end, last.lineage if last else "")
    elif store.offset >= end:
        raise replay.stale("is ahead of the state topic")
    return max(start, store.offset), end


async def _await_settling(log: Log, state: TopicPartition, end: int) -> None:
    """A read would wait for ever, and say nothing, behind a transaction that Kafka has lost track of."""
    now, pause = asyncio.get_running_loop().time, _SETTLING_POLL
    deadline = now() + SETTLING_PATIENCE
    while (stable := await log.stable_end(state)) < end:
        if now() > deadline:
            raise Unavailable(open_transaction(state, stable))
        await asyncio.sleep(pause)
        pause *= 1.2
