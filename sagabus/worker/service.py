"""What the worker asks of a tracker, a participant or a bridge."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterable

from sagabus.log.base import Reader, Record
from sagabus.log.meta import Meta
from sagabus.tally import Series
from sagabus.wire.envelope import Envelope
from sagabus.wire.routing import Channel
from sagabus.worker.batch import Batch

Address = tuple[str, Channel]
"""A service and one of its topics."""


class Processor(ABC):
    """A service's work on one partition. It is thrown away, with all that it caches, if a commit fails."""

    @abstractmethod
    def receive(self, envelope: Envelope) -> None:
        """Raise `BadInput`, before changing anything, to make the record a dead letter."""

    @abstractmethod
    def wake(self, key: bytes, until: int) -> None:
        """The row's time has come: delete it, or put it with a later one.

        All input written before `until` has been received, so only a silence that ended by then is real.
        """

    def read_through(self, reader: Reader) -> Reader:
        """The reader that it is given records from, which may hold them back until it is ready for them."""
        return reader

    def passes_over(self, topic: str, record: Record) -> bool:
        """Whether a glance shows that the record is of no interest. It is then not received."""
        return False

    def loopback(self) -> Envelope | None:
        """The next record that it has made for itself, which it is then given like any other, before any timer."""
        return None

    def flush(self) -> None:
        """Put in the batch whatever calls for a commit."""

    def before_commit(self) -> None:
        """The offsets are about to pass all that was received: put in the table whatever is not finished."""

    def has_room(self) -> bool:
        return True

    def is_busy(self) -> bool:
        """Whether a handler is at work."""
        return False

    def calls_ended(self) -> int:
        """A count. While it rises the commit waits a little, so that handlers which need not wait have a part in it."""
        return 0

    def has_other_work(self) -> bool:
        """Beside its handlers. Then it takes input while it drains, and after an error starts again without waiting."""
        return False

    def trouble(self) -> str:
        """Empty, unless a bridge's mapping holds the partition up."""
        return ""

    def stop(self) -> None:
        """Begin nothing more."""

    async def abandon(self, patience: float) -> None:
        """Return once no handler is at work, cancelling them after that many seconds. Nothing more will commit."""

    def gauges(self) -> Iterable[tuple[Series, float]]:
        return ()


class Service(ABC):
    name: str
    own_inputs: Collection[Channel] = ("commands", "forwarded", "queries")
    reads: Collection[Address] = ()
    writes: Collection[Address] = ()
    foreign_reads: Collection[str] = ()
    """Topics outside the namespace. Their partitions are dealt out over the service's."""
    foreign_writes: Collection[str] = ()
    has_many_hosts = False
    """Processes of different Kafka users run it. Their writers are named after it, so each can fence the others."""

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        """Entered before the service joins its group, and left after it has released every partition."""
        yield

    @abstractmethod
    def open(self, batch: Batch, meta: Meta) -> Processor: ...

    def troubles(self) -> list[str]:
        """What holds its work up, beside the state of its partitions."""
        return []

    def counters(self) -> Iterable[Series]:
        """Those that should show as 0 from the start, so that their first rise is seen as one."""
        return ()
