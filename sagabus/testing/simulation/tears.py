"""A torn transaction, of which Kafka commits some topic partitions and aborts the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sagabus.log.base import Outgoing, TopicPartition
from sagabus.log.topics import channel_of
from sagabus.testing.simulation.choices import Choices
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope

Records = Mapping[TopicPartition, Sequence[Outgoing]]

# Any subset of this many can be aborted, and the rest commit: a seed names at most 1,000 options of a choice.
_MOST_PARTITIONS = 9


@dataclass
class Tear:
    service: str
    aborted: list[TopicPartition]
    lost: list[Envelope]
    """Messages that were aborted, while state was committed."""
    unrecorded: list[Envelope]
    """Messages that were committed, while state was aborted."""

    def __str__(self) -> str:
        names = ", ".join(f"{topic.partition('.')[2]} {number}" for topic, number in self.aborted)
        return f'"{self.service}" crashes, and Kafka tears its commit: it aborts only {names}'


class Tears(list[Tear]):
    """Those of one schedule. The judge waives a rule only for what one of them has touched."""

    def lost(self) -> list[Envelope]:
        return [message for tear in self for message in tear.lost]

    def unrecorded(self) -> list[Envelope]:
        return [message for tear in self for message in tear.unrecorded]

    def lost_word_of(self, transaction_id: str) -> bool:
        """An answer or an event, as it was sent or as it was forwarded."""
        words = (each for each in self.lost() if channel_of(each.topic) != "commands")
        return any(each.text(h.TRANSACTION_ID) == transaction_id for each in words)

    def lost_record_of(self, *transaction_ids: str) -> bool:
        """Their participant answered, and has forgotten that it did."""
        answers = (each for each in self.unrecorded() if channel_of(each.topic) == "events")
        return any(each.text(h.TRANSACTION_ID) in transaction_ids for each in answers)

    def lost_record_of_sending(self, transaction_id: str) -> bool:
        """Its tracker had to send it anew, and could take no answer until it had."""
        commands = (each for each in self.unrecorded() if channel_of(each.topic) == "commands")
        return any(each.text(h.TRANSACTION_ID) == transaction_id for each in commands)

    def lost_record_of_release(self, child: str) -> bool:
        return any(each.type == "sagabus.release" and each.text(h.UNDOES) == child for each in self.unrecorded())

    def lost_record_of_failure(self, transaction_id: str) -> bool:
        """Its handler was then called again, and may have succeeded."""
        failures = (each for each in self.unrecorded() if each.headers.get(h.OUTCOME) in (h.FAILURE, h.UNCERTAIN))
        return any(each.text(h.TRANSACTION_ID) == transaction_id for each in failures)


def draw(choices: Choices, service: str, records: Records) -> Tear | None:
    partitions = sorted((name for name in records if records[name]), key=lambda name: channel_of(name[0]) != "state")
    if len(partitions) < 2 or not choices.choose((False, True), 0.8):
        return None
    partitions = partitions[:_MOST_PARTITIONS]
    subset = choices.pick(range(1, 2 ** len(partitions) - 1))
    aborted = [name for bit, name in enumerate(partitions) if subset >> bit & 1]
    states = [name in aborted for name in records if channel_of(name[0]) == "state"]
    lost = _messages(records, aborted) if not all(states) else []
    unrecorded = _messages(records, [name for name in records if name not in aborted]) if any(states) else []
    return Tear(service, aborted, lost, unrecorded)


def _messages(records: Records, partitions: list[TopicPartition]) -> list[Envelope]:
    return [
        Envelope(*name, 0, 0, key, value, dict(headers))
        for name in partitions
        if channel_of(name[0]) != "state"
        for key, value, headers in records[name]
    ]
