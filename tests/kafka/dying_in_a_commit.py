"""Loaded beside the shop's modules, this makes a process `kill -9` itself, once, in a commit that ends a run.

Its messages have reached Kafka by then. With `TEST_TRANSACTIONS=off` there is no transaction around them: a commit
writes its messages and then its state, as an at-least-once worker does.
"""

import os
import signal

from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.writer import KafkaWriter
from tests.kafka.services import Journal

_write, _writer = KafkaWriter.write, KafkaLog.writer


async def _die(*_):
    Journal().open("died")
    os.kill(os.getpid(), signal.SIGKILL)


def _is_fatal(records) -> bool:
    types = {dict(headers).get("ce_type") for each in records.values() for _, _, headers in each}
    return b"sagabus.completed" in types and not Journal().is_open("died")


async def _write_in_a_transaction(self, records):
    if _is_fatal(records):
        assert self._commit
        self._commit = _die
    return await _write(self, records)


async def _write_in_turn(self, records):
    state = {partition: each for partition, each in records.items() if partition[0].endswith(".state")}
    offsets = await _write(self, {partition: each for partition, each in records.items() if partition not in state})
    if _is_fatal(records):
        await _die()
    return offsets | await _write(self, state)


if os.environ["TEST_TRANSACTIONS"] == "off":
    KafkaLog.writer = lambda self, transactional_id=None: _writer(self)
    KafkaWriter.write = _write_in_turn
else:
    KafkaWriter.write = _write_in_a_transaction
