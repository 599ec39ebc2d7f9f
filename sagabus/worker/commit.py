"""A partition's commit, from the first step to the last."""

from collections import defaultdict
from typing import Final

from sagabus.log.base import Outgoing, TopicPartition
from sagabus.wire.headers import Headers
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import KEY, Checkpoint, offset_key
from sagabus.worker.site import Site

_NO_HEADERS: Final[Headers] = []


class Commit:
    """After any error the batch must be thrown away: the transaction may or may not have committed."""

    def __init__(self, site: Site, batch: Batch, checkpoint: Checkpoint, positions: dict[TopicPartition, int]) -> None:
        self._site, self._table, self._lineage, self.positions = site, batch.table, checkpoint.lineage, positions

        # 1. Seal the batch. Whatever a handler adds from here on belongs to the next commit.
        self.records, batch.records = batch.records, defaultdict(list)
        self._callbacks, batch.after_commit = batch.after_commit, []
        self._rows, self._tally, store = batch.table.seal(), batch.tally.take(), batch.table.committed
        self._replaced = store.stage(self._rows)

        # 2. The checkpoint follows the rows, so a restore that has read it has read them.
        for partition, offset in positions.items():
            checkpoint.offsets[offset_key(partition)] = offset
        checkpoint.rows = sum(store.counts.values())
        rows: list[Outgoing] = [(key, value, _NO_HEADERS) for key, value in self._rows.items()]
        rows.append((KEY, checkpoint.encode(), _NO_HEADERS))
        self._state = batch.topics.name(batch.service, "state"), batch.partition
        self.records[self._state] = rows

        # 3. The caller writes `records`: messages, rows and checkpoint become durable together, in one transaction.

    def finish(self, offsets: dict[TopicPartition, int]) -> None:
        # 4. Only now the state store, which must never be ahead of Kafka.
        self._table.committed.write(self._rows, self._replaced, offsets[self._state], self._lineage)
        self._table.merged()

        # 5. Tell whoever waits for this.
        self._site.metrics.add(self._tally)
        self._site.membership.report(self.positions)
        for callback in self._callbacks:
            callback()
