"""The interface that both logs implement, and that tests/log/test_conformance.py holds them to."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sagabus.errors import Unavailable
from sagabus.log.assignment import Share, StandbyState
from sagabus.wire.headers import Headers

TopicPartition = tuple[str, int]
Outgoing = tuple[bytes | None, bytes | None, Headers]
"""A record's key, value and headers."""


class Fenced(Unavailable):
    """Another writer has taken this transactional id."""


class OutOfRange(Unavailable):
    """A reader's position is not in the partition any more, or not yet."""


class Unfit(Unavailable):
    """A topic does not take a record or a batch as it is, such as one that is too large."""

    def __init__(self, message: str, unwritten: Collection[TopicPartition]) -> None:
        super().__init__(message)
        self.unwritten = unwritten
        """The partitions that refused the first batch that this write sent them, and so have nothing of it."""


def open_transaction(partition: TopicPartition, offset: int) -> str:
    return (
        f"Partition {partition[1]} of {partition[0]} cannot be read past offset {offset}, where a transaction stays "
        'open. See "Open transaction" in docs/runbook.md.'
    )


def misplaced(partition: TopicPartition, expected: int, actual: int) -> Unavailable:
    return Unavailable(
        f"Partition {partition[1]} of {partition[0]} was read up to offset {expected}, but its leader has it end at "
        f"{actual}, so nothing was committed. It was written to meanwhile, or read from a broker that no longer leads."
    )


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    config: Mapping[str, str]


@dataclass(frozen=True)
class TopicInfo:
    partitions: int
    id: str
    """Differs between a topic and a later one of the same name."""
    max_bytes: int
    cleanup_policy: str
    replicas: int = 1
    min_in_sync: int | None = None
    """None if the cluster does not tell."""
    unclean_election: bool = False
    brokers: int = 1
    """How many the cluster has now."""


class Stamp(NamedTuple):
    """Where a write stands among its writer's. A partition takes a write with one stamp once, whoever sends it."""

    producer: int
    epoch: int
    sequence: int


class Record(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...


class Writer(Protocol):
    async def write(self, records: Mapping[TopicPartition, Sequence[Outgoing]]) -> dict[TopicPartition, int]:
        """Write the records, in one transaction if the writer has an id; return each partition's last offset.

        After any error the writer is spent, and the records may or may not be committed.
        """

    def expect(self, partition: TopicPartition, offset: int) -> None:
        """The next write to the partition fails, and does not commit, unless it begins there. Only with an id."""

    def is_held_back(self) -> bool:
        """Whether a broker may be keeping it waiting, because of a quota."""

    async def wait_for_quota(self) -> None:
        """Until no broker holds this writer back. A write waits too, but by then its transaction is open."""

    def stamp(self, partition: TopicPartition) -> Stamp:
        """That of its next write to the partition."""

    def resume(self, partition: TopicPartition, stamp: Stamp) -> None:
        """Become the writer that gave this stamp, to repeat its last write to the partition. Only without an id.

        If that write was made, the repeat changes nothing, for as long as the broker remembers the producer.
        """

    def close(self) -> None: ...


class Reader(Protocol):
    """Reads committed records, a little ahead of its caller."""

    positions: dict[TopicPartition, int]
    """The next offset after what was taken. It passes markers and aborted records too."""

    def take(self) -> list[tuple[TopicPartition, Sequence[Record]]]:
        """Some of what has arrived, without waiting; if more has, `notify` is called again."""

    def lag(self) -> int:
        """Offsets between the positions and the ends that were last seen."""

    def trouble(self) -> str:
        """Empty while fetching works. Once fetches have failed or gone unanswered for some seconds, the cause."""

    def close(self) -> None: ...


class Membership(Protocol):
    """A place in a group that shares one topic's partitions. A partition moves only after its holder releases it."""

    @property
    def share(self) -> Share: ...

    @property
    def term(self) -> int:
        """Rises when the group has dropped this member: others may have owned its partitions since."""

    @property
    def error(self) -> Exception | None: ...

    def alive(self) -> bool:
        """Whether the group cannot yet have given this member's partitions to another."""

    def release(self, partition: int) -> None: ...

    def stand_by(self, standbys: Mapping[int, StandbyState]) -> None:
        """All that this member has. The group takes a partition from its holder only for one that is warm."""

    def retire(self) -> None:
        """Be assigned nothing from now on, so that each partition moves as soon as it is released."""

    def report(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Offsets for lag tools. Nothing reads them back."""

    async def leave(self) -> None: ...


class Log(Protocol):
    def now(self) -> int:
        """Milliseconds since 1970."""

    def unique(self) -> str:
        """An id that nobody else has."""

    async def partition_counts(self) -> dict[str, int]:
        """Of every topic that can be seen."""

    async def describe(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""

    async def forbidden(self, topics: Collection[str]) -> set[str]:
        """Those of the topics that this user may not write to."""

    async def create(self, topics: Collection[TopicSpec]) -> None:
        """Create those that do not exist."""

    async def starts(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]: ...

    async def ends(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """High watermarks: they count open transactions too. Never those of a leader that has been replaced."""

    async def stable_end(self, partition: TopicPartition) -> int:
        """Where its first open transaction begins; without one, its high watermark."""

    async def writer(self, transactional_id: str | None = None) -> Writer:
        """With an id, this fences every earlier writer of that id and settles its transaction."""

    def reader(
        self, positions: Mapping[TopicPartition, int], notify: Callable[[], None], shared: str = "", pace: float = 0
    ) -> Reader:
        """`notify` is called whenever `take` has something new to return or to raise.

        Readers that give one name as `shared` fetch together. Those of one partition may be given the same records, and
        must not change them. Once they have caught up, they may fetch as seldom as every `pace` seconds.
        """

    def join(self, group: str, topic: str, partitions: int, notify: Callable[[], None]) -> Membership:
        """`notify` is called when the share, the term, the error or being alive may have changed."""

    async def close(self) -> None: ...
