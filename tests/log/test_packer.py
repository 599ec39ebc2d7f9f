"""Which batches are compressed."""

import random

from aiokafka.record.default_records import DefaultRecordBatch

from sagabus.log.kafka.packer import Packer
from tests.support.logs import rows

NOISE = [random.Random(number).randbytes(1000) for number in range(20)]
PROSE = [b"compressible " * 80] * 20


def is_compressed(packer, topic, values):
    ((data, _),) = packer.pack((topic, 0), rows(*values))
    batch = DefaultRecordBatch(data)
    compressed = bool(batch.compression_type)
    assert [record.value for record in batch] == values
    return compressed


def test_a_topic_whose_records_do_not_shrink_is_compressed_only_now_and_then():
    packer = Packer(False, 1, 0)
    assert 1 < sum(is_compressed(packer, "noise", NOISE) for _ in range(100)) < 10
    assert all(is_compressed(packer, "prose", PROSE) for _ in range(100))
    assert [is_compressed(packer, "noise", PROSE) for _ in range(100)][50:] == [True] * 50
