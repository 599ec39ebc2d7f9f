"""From a writer's records to Kafka's batches, numbered for each partition and compressed where that pays."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Final

from aiokafka.record.default_records import DefaultRecordBatchBuilder

from sagabus.log.base import Outgoing, TopicPartition

# Under Kafka's default limit of 1 MiB, so that a topic which sagabus did not create takes a full batch too.
BATCH_BYTES: Final = 900_000
SEQUENCES: Final = 0x80000000

_MAGIC: Final = 2
_UNCOMPRESSED: Final = 0
_SNAPPY: Final = 2
# Compressing a few records saves less than it costs.
_COMPRESS_FROM: Final = 16
# Compressing what hardly shrinks costs the writer, the broker and each reader, so it is tried again only now and then.
_POOR_RATIO: Final = 0.8
_REST_BATCHES: Final = 30

Batches = deque[tuple[bytes, int]]
"""Each with its count of records."""


class Packer:
    def __init__(self, is_transactional: bool, producer: int, epoch: int) -> None:
        self.producer, self.epoch = producer, epoch
        self.sequences: dict[TopicPartition, int] = {}
        self._is_transactional = is_transactional
        self._resting: dict[str, int] = {}
        """For each topic, how many more of its batches are not compressed."""

    def pack(self, partition: TopicPartition, records: Sequence[Outgoing]) -> Batches:
        batches: Batches = deque()
        now, first = int(time.time() * 1000), 0
        while first < len(records):
            sequence, count = self.sequences.get(partition, 0), 0
            codec = self._codec(partition[0], len(records) - first)
            builder = DefaultRecordBatchBuilder(
                _MAGIC, codec, self._is_transactional, self.producer, self.epoch, sequence, BATCH_BYTES
            )
            append = builder.append
            for key, value, headers in records[first:] if first else records:
                if append(count, now, key, value, headers) is None:
                    break
                count += 1
            plain_size = builder.size()
            data = bytes(builder.build())
            if codec and len(data) > _POOR_RATIO * plain_size:
                self._resting[partition[0]] = _REST_BATCHES
            batches.append((data, count))
            self.sequences[partition] = (sequence + count) % SEQUENCES
            first += count
        return batches

    def _codec(self, topic: str, records: int) -> int:
        if records < _COMPRESS_FROM:
            return _UNCOMPRESSED
        if resting := self._resting.get(topic, 0):
            self._resting[topic] = resting - 1
            return _UNCOMPRESSED
        return _SNAPPY
