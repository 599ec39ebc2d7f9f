"""The two halves of a partition's commit: what goes into the transaction, and what may happen only after it."""

from collections import defaultdict

from sagabus.log.base import TopicPartition
from sagabus.worker import checkpoint as checkpoints
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import Checkpoint, offset_key
from sagabus.worker.rounds import Offsets
from sagabus.worker.site import Site


class Commit:
    """Takes the rows and messages out of the batch, and adds the checkpoint with these positions."""

    def __init__(self, batch: Batch, checkpoint: Checkpoint, positions: dict[TopicPartition, int]) -> None:
        self.positions = positions
        self._batch, self._lineage = batch, checkpoint.lineage
        self._state = batch.topics.name(batch.service, "state"), batch.partition
        self.records, batch.records = batch.records, defaultdict(list)
        self._tally = batch.tally.take()
        self._after, batch.after_commit = batch.after_commit, []
        rows, copy = batch.table.seal(), batch.table.committed
        self._changes = copy.stage(rows)
        checkpoint.offsets.update((offset_key(partition), offset) for partition, offset in positions.items())
        checkpoint.rows = sum(copy.counts.values())
        self.records[self._state] = [
            (key, value, []) for key, value in (*rows.items(), (checkpoints.KEY, checkpoint.encode()))
        ]

    def finish(self, offsets: Offsets, site: Site) -> None:
        batch = self._batch
        site.metrics.add(self._tally)
        batch.table.committed.write(self._changes, offsets[self._state], self._lineage)
        batch.table.merged()
        site.membership.report(self.positions)
        for callback in self._after:
            callback()
