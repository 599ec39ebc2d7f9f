"""Taking a partition over: fence, restore, find where its inputs go on, and commit a claim."""

import contextlib
from dataclasses import dataclass
from typing import Protocol

from sagabus.errors import Unavailable
from sagabus.log.base import Reader, TopicPartition
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint
from sagabus.worker.commits import Commit
from sagabus.worker.copy import Copy
from sagabus.worker.fencing import fence
from sagabus.worker.inputs import resume
from sagabus.worker.restore import restore
from sagabus.worker.rounds import Rounds, commit
from sagabus.worker.site import Site
from sagabus.worker.table import Table


class Taker(Protocol):
    partition: int
    term: int

    def is_ours(self) -> bool: ...

    def stir(self, *_: object) -> None: ...

    def note_restored(self, remaining: int) -> None: ...


@dataclass(frozen=True)
class Taken:
    rounds: Rounds
    reader: Reader
    batch: Batch
    checkpoint: Checkpoint
    unclean: bool
    """The last owner may have begun handlers whose answers were never committed."""


async def take_over(site: Site, taker: Taker, stack: contextlib.AsyncExitStack) -> Taken:
    """Whatever it opens is closed with `stack`."""

    def check() -> None:
        if not taker.is_ours():
            raise Unavailable("The group may have given it to another process.")

    log, name, partition = site.topics.log, site.service.name, taker.partition
    state = site.topics.name(name, "state"), partition
    await site.check_topics()
    # Started before a claim names it, so that whoever reads that claim can fence it.
    rounds = await stack.enter_async_context(site.rounds(taker.term))
    rounds.failed.add_done_callback(taker.stir)
    stack.callback(rounds.failed.remove_done_callback, taker.stir)
    # Fence first: only then is the state topic ours to read to its end.
    harmless = {"", rounds.name}
    with contextlib.closing(await fence(log, state, harmless, check)) as claimant:
        copy = Copy(stack.enter_context(contextlib.closing(site.stores.open(name, partition))))
        state_id = site.topics.known[state[0]].id
        last = await restore(log, state, copy, taker.note_restored, state_id, claimant)
        if last and last.writer not in harmless:
            raise Unavailable("Another process has claimed it meanwhile.")
        checkpoint = last or Checkpoint(log.unique(), site.topics.partitions)
        checkpoint.topic_ids[state[0]] = state_id
        batch = Batch(site.topics, name, partition, Table(copy), taker.is_ours, taker.stir)
        batch.follows_crash = bool(checkpoint.writer) and checkpoint.writer not in site.writers
        for key, _ in () if last else copy.scan(b""):
            batch.table.delete(key)
        positions = await _positions(site, batch, checkpoint)
        reader = stack.enter_context(contextlib.closing(log.reader(positions, taker.stir, shared=rounds.name)))
        # Before any handler runs: if this process dies, its successor must know that one may have.
        unclean, checkpoint.clean, checkpoint.writer = not checkpoint.clean, False, rounds.name
        claim = Commit(batch, checkpoint, positions)
        claim.finish(await commit(claimant, claim.records), site)
    return Taken(rounds, reader, batch, checkpoint, unclean)


async def _positions(site: Site, batch: Batch, checkpoint: Checkpoint) -> dict[TopicPartition, int]:
    """What a repartition has carried over is older than all other input, and is read alone."""
    positions, lost = await resume(site.topics, site.meta, batch.service, site.inputs(batch.partition), checkpoint)
    batch.tally.counts["input_lost", batch.service] += lost
    forwarded = site.topics.name(batch.service, "forwarded"), batch.partition
    if positions[forwarded] < checkpoint.carried:
        return {forwarded: positions[forwarded]}
    checkpoint.carried = 0
    return positions
