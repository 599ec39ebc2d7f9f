"""Loaded beside a bridge, this makes a process send itself `TEST_SIGNAL`, once, at `TEST_MOMENT` of a delivery.

It does so at the first moment after the test has opened the gate "armed".
"""

import os
import signal

from sagabus.log.kafka.writer import KafkaWriter
from tests.kafka.services import Journal

_write = KafkaWriter.write


def _reach(moment: str) -> None:
    journal = Journal()
    if moment == os.environ["TEST_MOMENT"] and journal.is_open("armed") and not journal.is_open("struck"):
        journal.open("struck")
        os.kill(os.getpid(), signal.Signals[os.environ["TEST_SIGNAL"]])


def _before_its_commit(writer, moment: str) -> None:
    async def commit():
        del writer._commit
        _reach(moment)
        await writer._commit()

    writer._commit = commit


async def _write_with_moments(self, records):
    if any(topic.endswith("-letters") for topic, _ in records):
        _reach("before the write")
        offsets = await _write(self, records)
        Journal().note("wrote", str(os.getpid()))
        _reach("after the write")
        return offsets
    rows = [row for (topic, _), each in records.items() if topic.endswith(".state") for row in each]
    if deliveries := [value for key, value, _ in rows if key.startswith(b"v")]:
        _before_its_commit(self, "in the commit before" if any(deliveries) else "in the commit after")
    return await _write(self, records)


KafkaWriter.write = _write_with_moments
