"""A partition's commit, from the first step to the last."""

from collections import defaultdict

from sagabus.log.base import TopicPartition
from sagabus.worker.batch import Batch
from sagabus.worker.checkpoint import KEY, Checkpoint, offset_key
from sagabus.worker.site import Site
from sagabus.worker.writer import Write


async def commit(
    site: Site, batch: Batch, checkpoint: Checkpoint, positions: dict[TopicPartition, int], write: Write
) -> None:
    """After any error the batch must be thrown away: the transaction may or may not have committed."""
    # 1. Seal the batch. Whatever a handler adds from here on belongs to the next commit.
    records, batch.records = batch.records, defaultdict(list)
    callbacks, batch.after_commit = batch.after_commit, []
    rows, tally, store = batch.table.seal(), batch.tally.take(), batch.table.committed
    changes = store.stage(rows)

    # 2. The checkpoint follows the rows, so a restore that has read it has read them.
    checkpoint.offsets.update((offset_key(partition), offset) for partition, offset in positions.items())
    checkpoint.rows = sum(store.counts.values())
    state = batch.topics.name(batch.service, "state"), batch.partition
    records[state] = [(key, value, []) for key, value in (*rows.items(), (KEY, checkpoint.encode()))]

    # 3. Messages, rows and checkpoint become durable together, in one Kafka transaction.
    offsets = await write(records)

    # 4. Only now the state store, which must never be ahead of Kafka.
    store.write(changes, offsets[state], checkpoint.lineage)
    batch.table.merged()

    # 5. Tell whoever waits for this.
    site.metrics.add(tally)
    site.membership.report(positions)
    for callback in callbacks:
        callback()
