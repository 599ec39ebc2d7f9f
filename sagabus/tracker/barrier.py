"""Knowing that all input written before some time has arrived, also that which was written to the wrong partition.

Such a record is read by another partition's owner, who forwards it. So this partition asks every other one, which
answers once it has read all of its own input. The answer travels behind whatever was forwarded before it.
"""

from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.worker.batch import Batch

ASK, PASSED = "sagabus.barrier", "sagabus.barrier-passed"
ASK_AGAIN_MS = 10_000
"""A question is lost if a repartition, or a process of an earlier release, gets it."""


class Barrier:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._others = set(range(batch.topics.partitions)) - {batch.partition}
        self.passed = 0
        """All input that was written before this time, to any partition, has been received."""
        self._id, self._time, self._asked_at = "", 0, 0
        self._unanswered: set[int] = set()

    def holds_back(self, time: int, read_until: int) -> bool:
        """Whether input from before `time` may still be on its way. If so, `receive` will say when it has come."""
        if not self._others:
            self.passed = read_until
        if time <= self.passed:
            return False
        batch = self._batch
        if not self._unanswered:
            self._id, self._time, self._asked_at = batch.topics.log.unique(), read_until, 0
            self._unanswered = set(self._others)
        if batch.now() >= self._asked_at + ASK_AGAIN_MS:
            self._asked_at = batch.now()
            for partition in sorted(self._unanswered):
                self._send(partition, ASK, self._id)
        return True

    def receive(self, envelope: Envelope) -> bool:
        """Returns whether `passed` has risen."""
        batch, id, sender = self._batch, envelope.text(h.ID), envelope.partition
        if envelope.offset != batch.topics.partitions or sender not in self._others:
            return False  # it is from before a repartition
        if envelope.type == ASK:
            if not batch.defer_once(envelope, id, batch.now()):
                self._send(sender, PASSED, id)
        elif id == self._id and sender in self._unanswered:
            self._unanswered.remove(sender)
            if not self._unanswered:
                self.passed = self._time
                return True
        return False

    def _send(self, partition: int, type_name: str, id: str) -> None:
        batch = self._batch
        # Its origin gives the sender and the number of partitions. Releases that know no barrier pass over events.
        origin = f"{batch.topics.name(batch.service, 'events')} {batch.partition} {batch.topics.partitions} 0"
        headers = [*h.cloud_event(batch.source, id, type_name, id, id), (h.ORIGIN, origin.encode())]
        batch.records[batch.topics.name(batch.service, "forwarded"), partition].append((id.encode(), b"{}", headers))
