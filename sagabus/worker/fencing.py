"""Making sure that no earlier owner of a partition can commit again.

A partition has a transactional id of its own, but only a claim is committed under it: a checkpoint that names the
writer which the owner's process shares. So whoever takes that id, and then fences the writer that the last
checkpoint names, has shut out both a claim that is under way and the owner whose claim went through.
"""

from collections.abc import Callable
from contextlib import aclosing

from sagabus.log.base import Log, TopicPartition, Writer
from sagabus.log.reading import read
from sagabus.worker import checkpoint
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.rows import check_format

_STEP_BACK = 16


SHARED = "shared-"
"""A writer of several services is named "SERVICE.shared-RANDOM", after one of them."""


def transactional_id(state_topic: str, name: object) -> str:
    """A name is under the topic's own service, unless it begins with another."""
    namespace, service, _ = state_topic.rsplit(".", 2)
    return f"{namespace}.{name}" if "." in str(name) else f"{namespace}.{service}.{name}"


async def fence(
    log: Log, state: TopicPartition, harmless: set[str], check: Callable[[], None] = lambda: None
) -> Writer:
    """Returns the writer for a claim, and adds those that it fences to `harmless`, which are left alone.

    `check` raises if the caller has lost its right to the partition.
    """
    check()
    writer = await log.writer(transactional_id(state[0], state[1]))
    try:
        end, looked = await log.stable_end(state), None
        # While an owner goes on committing, compaction can remove the checkpoints that are being looked for.
        while end != looked:
            looked = end
            if (name := await writer_named(log, state, end)) and name not in harmless:
                check()
                (await log.writer(transactional_id(state[0], name))).close()
                harmless.add(name)
            end = await log.stable_end(state)
    except BaseException:
        writer.close()
        raise
    return writer


async def writer_named(log: Log, state: TopicPartition, end: int) -> str:
    """By the last checkpoint before `end`. Others wait behind a dead owner, so it does not wait for a restore."""
    last = await last_checkpoint(log, state, end)
    return last.writer if last else ""


async def last_checkpoint(log: Log, state: TopicPartition, end: int) -> Checkpoint | None:
    start, span = (await log.starts([state]))[state], _STEP_BACK
    while end > start:
        first, last = max(start, end - span), None
        async with aclosing(read(log, {state: first}, {state: end})) as fetches:
            async for _, records in fetches:
                last = next((record for record in reversed(records) if record.key == checkpoint.KEY), last)
        if last and last.value:
            check_format(last.key, last.value, state[0])
            return Checkpoint.decode(last.value)
        end, span = first, _STEP_BACK * span
    return None
