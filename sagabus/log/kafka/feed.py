"""One partition, fetched once for all of its readers, each of which has a position of its own."""

from typing import Final, Protocol

from sagabus.log.base import TopicPartition
from sagabus.log.kafka.batches import Batch, committed
from sagabus.log.kafka.health import Health
from sagabus.log.kafka.packed import FetchedPartition

NOWHERE: Final = -1
# A fetch returns as soon as there is a record, so this only sets the cost of being idle.
WAIT_MS: Final = 4000
# A fetch cannot be called back, so one that leaves out a reader must end soon by itself.
SHORT_WAIT_MS: Final = 20


class Receiver(Protocol):
    fetched: dict[TopicPartition, int]
    ends: dict[TopicPartition, int]
    room: int
    health: Health

    def receive(self, partition: TopicPartition, batches: list[Batch], after: int, size: int) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Feed:
    def __init__(self, partition: TopicPartition, readers: list[Receiver]) -> None:
        self.partition, self.readers = partition, readers
        self.offset = NOWHERE
        """Where it is fetched from. `NOWHERE` while no reader has room."""
        self.is_behind = False
        """The last fetch left committed records at the broker."""
        self._reached = NOWHERE
        self._with_room: list[Receiver] = []
        self._short_wait_ms = 0

    def aim(self) -> int:
        """Choose the offset of the next fetch, and return for how many milliseconds that fetch may wait.

        It is the lowest position of a reader that has room. But readers that the last fetch did not reach come first,
        or they would get nothing for as long as another is catching up.
        """
        self._with_room = [reader for reader in self.readers if reader.room > 0]
        positions = [reader.fetched[self.partition] for reader in self._with_room]
        if not positions:
            self.offset = self._reached = NOWHERE
            return self._short_wait() if self.readers else WAIT_MS
        lowest = min(positions)
        if lowest == max(positions):
            self.offset = self._reached = lowest
            return WAIT_MS if len(positions) == len(self.readers) else self._short_wait()
        self.offset = self._reached = min([each for each in positions if each > self._reached] or positions)
        return self._short_wait() if self.offset == lowest else 0

    def deliver(self, fetched: FetchedPartition) -> None:
        partition, data = self.partition, fetched.data
        batches, self._reached = committed(partition, data, fetched.aborted, self.offset)
        self.is_behind = self._reached < fetched.stable_end
        for reader in self.readers:
            reader.ends[partition] = fetched.end
            if fetched.stable_end < fetched.end and not self.is_behind:
                reader.health.note_open_transaction(partition, fetched.stable_end)
            else:
                reader.health.held_up.pop(partition, None)
            # One that had room when this was asked for gets it, even if another partition has filled it since.
            has_room = reader.room > 0 or reader in self._with_room
            if has_room and self.offset <= reader.fetched[partition] < self._reached:
                reader.receive(partition, batches, self._reached, len(data))
                if reader.room <= 0:
                    self._short_wait_ms = 0

    def at_offset(self) -> list[Receiver]:
        """Those whom an error about the offset, or about what is stored there, concerns."""
        return [reader for reader in self.readers if reader.fetched[self.partition] == self.offset]

    def _short_wait(self) -> int:
        """A reader that has just been filled is likely to have room again at once; one that stays full, ever less."""
        self._short_wait_ms = min(2 * self._short_wait_ms + 1, SHORT_WAIT_MS)
        return self._short_wait_ms
