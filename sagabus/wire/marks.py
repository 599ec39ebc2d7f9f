"""The records of a `marks` topic: what operators did with dead letters, and what came of it. Each is keyed by a letter.

replay    An operator claims the letter for a replay. `after` is the id of the last mark that the operator saw
dismiss   An operator closes the letter. It has `after` too
sent      The replay with this id is in the service's `forwarded` topic
unsent    It could not be written there
taken     The service has read it. This commits with whatever the service made of it
"""

from typing import Literal

from pydantic import BaseModel, Field

from sagabus.wire import headers as h
from sagabus.wire.builtin import REASON_LIMIT
from sagabus.wire.envelope import Envelope

Action = Literal["replay", "dismiss"]
Progress = Literal["sent", "unsent", "taken"]


class Signature(BaseModel):
    who: str = Field("", max_length=200)
    why: str = Field("", max_length=REASON_LIMIT)


class Mark(Signature):
    kind: Action | Progress
    id: str = Field(max_length=64)
    after: str = ""

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


def letter_key(letter: Envelope) -> str:
    """`PARTITION-OFFSET-TIMESTAMP` of where it was first written, which a repartition keeps in a header."""
    return letter.text(h.LETTER)[:64] or f"{letter.partition}-{letter.offset}-{letter.timestamp}"


def replay_header(key: str, id: str) -> tuple[str, bytes]:
    return h.REPLAY, f"{key} {id}".encode()


def receipt(header: bytes) -> tuple[bytes, bytes]:
    """The key and the value of the `taken` mark for a replay that has this header."""
    key, _, id = header.partition(b" ")
    return key[:64], Mark(kind="taken", id=id[:64].decode(errors="replace")).encode()
