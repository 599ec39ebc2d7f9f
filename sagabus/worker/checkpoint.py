"""The last row of every transaction: how far the inputs have been read, and what proves a state store whole."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from sagabus.worker.rows import pack, unpack

KEY = b"!"


@dataclass
class Checkpoint:
    lineage: str
    """Drawn for a partition's first checkpoint. A state store with another is of another topic or cluster."""
    partitions: int
    rows: int = 0
    """A state store with more rows has missed a tombstone that compaction has since removed."""
    offsets: dict[str, int] = field(default_factory=dict)
    """By "topic partition". Inputs that only another deploy reads are kept as they are."""
    topic_ids: dict[str, str] = field(default_factory=dict)
    clean: bool = True
    """The owner stopped with no handler at work, and every answer committed."""
    suspect_offsets: dict[str, int] = field(default_factory=dict)
    suspect_time: int = 0
    """An owner that did not stop cleanly may have begun on records before those offsets, and timers before this."""
    carried: int = 0
    """Below this offset `forwarded` holds the unread input of a repartition, which is older than all the rest."""
    writer: str = ""
    """The name of the writer that may commit the next checkpoint; empty once the owner has let go."""

    def encode(self) -> bytes:
        return pack(orjson.dumps(self))

    @classmethod
    def decode(cls, value: bytes) -> Self:
        return cls(**unpack(value))


def offset_key(partition: tuple[str, int]) -> str:
    return f"{partition[0]} {partition[1]}"
