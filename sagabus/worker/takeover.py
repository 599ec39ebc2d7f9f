"""Taking a partition over: fence, restore, find where its inputs go on, and commit a claim."""

import contextlib
import logging
from collections.abc import Callable

from sagabus.errors import Unavailable
from sagabus.log.base import Reader, TopicPartition
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.commit import Commit
from sagabus.worker.fencing import fence
from sagabus.worker.inputs import resume
from sagabus.worker.restore import restore
from sagabus.worker.site import Site
from sagabus.worker.table import Table
from sagabus.worker.timed_writer import TimedWriter

logger = logging.getLogger("sagabus")


async def take_over(
    site: Site,
    partition: int,
    writer: str,
    is_ours: Callable[[], bool],
    notify: Callable[[], None],
    progress: Callable[[int], None],
    stack: contextlib.AsyncExitStack,
) -> tuple[Reader, Batch, Checkpoint]:
    """The claim names `writer`, which has been started, so that it can be fenced. `stack` closes what is opened."""

    def check() -> None:
        if not is_ours():
            raise Unavailable("The group may have given it to another process.")

    log, name = site.topics.log, site.service.name
    state, harmless = (site.topics.name(name, "state"), partition), {"", writer}
    # Fence first: only then is the state topic ours to read to its end.
    with contextlib.closing(await fence(log, state, harmless, check)) as claimant:
        store = site.stores.get(partition)
        state_id = site.topics.known[state[0]].id
        last = await restore(log, state, store, progress, state_id, claimant)
        if last and last.writer not in harmless:
            raise Unavailable("Another process has claimed it meanwhile.")
        checkpoint = last or Checkpoint(log.unique(), site.topics.partitions)
        checkpoint.topic_ids[state[0]] = state_id
        batch = Batch(site.topics, name, partition, Table(store), is_ours, notify)
        if checkpoint.writer and checkpoint.writer not in site.writers.names:
            logger.warning("Partition %d of %s is taken over from a process that died or froze.", partition, name)
            batch.handover = "crashed"
        elif not checkpoint.clean:
            batch.handover = "interrupted"
        for key, _ in () if last else store.scan(b""):
            batch.table.delete(key)
        positions = await _positions(site, batch, checkpoint)
        batch.suspect_time = checkpoint.suspect_time
        reader = stack.enter_context(contextlib.closing(log.reader(positions, notify, shared=writer)))
        # Before any handler runs: if this process dies, its successor must know that one may have.
        checkpoint.clean, checkpoint.writer = False, writer
        claim = Commit(site, batch, checkpoint, positions)
        claim.finish(await TimedWriter(claimant).write(claim.records))
    return reader, batch, checkpoint


async def _positions(site: Site, batch: Batch, checkpoint: Checkpoint) -> dict[TopicPartition, int]:
    """What a repartition has carried over is older than all other input, and is read alone."""
    positions, lost = await resume(site.topics, site.meta, batch.service, site.inputs(batch.partition), checkpoint)
    batch.tally.counts["input_lost", batch.service] += lost
    forwarded = site.topics.name(batch.service, "forwarded"), batch.partition
    if positions[forwarded] < checkpoint.carried:
        return {forwarded: positions[forwarded]}
    checkpoint.carried = 0
    return positions
