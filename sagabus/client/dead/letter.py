"""A dead letter without its value, and the state that its marks give it.

open       Nobody has dealt with it, or its replay was not sent
waiting    It was replayed, and the service has yet to read the replay
taken      The service has committed the replay as its input
failed     The same record became a dead letter again, which is the one to work on
dismissed  An operator closed it
"""

import base64
import re
import sys
from dataclasses import dataclass
from typing import Any, Literal

from sagabus.log.topics import CONFIGS, channel_of
from sagabus.wire import headers as h
from sagabus.wire.builtin import clip
from sagabus.wire.envelope import Envelope, record_size
from sagabus.wire.marks import Action, Mark, Progress, letter_key

State = Literal["open", "waiting", "taken", "failed", "dismissed"]

_ADDED = (h.ORIGIN, h.REASON, h.REPLAY, h.LETTER)
_KEY = re.compile(r"[0-9]+-[0-9]+-([0-9]{1,18})")
_REPLAY_BYTES = int(CONFIGS["forwarded"]["max.message.bytes"]) - 256
_STATE_AFTER: dict[str, State] = {"claimed": "waiting", "sent": "waiting", "unsent": "open", "taken": "taken"}


@dataclass(slots=True)
class Deed:
    """A replay or a dismissal that held."""

    action: Action
    id: str
    at: int
    who: str
    why: str
    progress: Literal["claimed"] | Progress = "claimed"
    """Of a replay."""


class Letter:
    __slots__ = (
        *("at", "deeds", "key", "obstacle", "offset", "origin", "partition", "process_id", "reason", "service"),
        *("size", "source", "state", "successor", "transaction_id", "type"),
    )

    def __init__(self, service: str, record: Envelope) -> None:
        self.service, self.partition, self.offset = service, record.partition, record.offset
        self.key, fields = letter_key(record), record.log_fields()
        # A repartition writes letters anew, and only the key keeps their time.
        self.at = int(first[1]) if (first := _KEY.fullmatch(self.key)) else record.timestamp
        self.process_id, self.transaction_id = fields["process_id"], fields["transaction_id"]
        # Letters come in floods that share these.
        self.type, self.reason = sys.intern(clip(record.type)), sys.intern(clip(record.reason))
        self.origin, self.size = clip(record.text(h.ORIGIN)), len(record.value or b"")
        self.source = hash((self.origin or self.key, self.type, record.headers.get(h.ID)))
        """Equal for the letters that one record has become."""
        self.obstacle = _obstacle(record)
        """Why it cannot be replayed; empty if it can."""
        self.deeds: tuple[Deed, ...] = ()
        self.successor: Letter | None = None
        self.state: State = "open"

    @property
    def id(self) -> str:
        return f"{self.partition}-{self.offset}"

    @property
    def revision(self) -> str:
        return self.deeds[-1].id if self.deeds else ""

    def newest(self) -> Letter:
        """Itself, or the last letter that its record has become since."""
        letter = self
        while letter.successor:
            letter = letter.successor
        return letter

    def apply(self, mark: Mark, at: int) -> None:
        """Of two operators who saw the same state, the first in the topic wins. A mark may be applied twice."""
        if mark.kind == "replay" or mark.kind == "dismiss":
            if mark.after == self.revision:
                self.deeds += (Deed(mark.kind, sys.intern(mark.id), at, sys.intern(mark.who), sys.intern(mark.why)),)
            return
        for deed in self.deeds:
            if deed.id == mark.id and deed.progress != "taken":
                deed.progress = mark.kind

    def due_state(self) -> State:
        if self.deeds and self.deeds[-1].action == "dismiss":
            return "dismissed"
        if self.successor:
            return "failed"
        return _STATE_AFTER[self.deeds[-1].progress] if self.deeds else "open"

    def standing(self) -> str:
        """Its state, as a sentence."""
        by = f" by {self.deeds[-1].who}" if self.deeds and self.deeds[-1].who else ""
        return {
            "open": "It is open.",
            "waiting": f"It was replayed{by}, and waits for the service.",
            "taken": f"It was replayed{by}, and the service took it.",
            "failed": f"It was replayed{by}, and failed again as {self.successor and self.successor.id}.",
            "dismissed": f"It was dismissed{by}.",
        }[self.state]

    def summary(self) -> dict[str, Any]:
        """As plain data."""
        return {
            "service": self.service,
            "id": self.id,
            "at": self.at,
            "type": self.type,
            "process_id": self.process_id,
            "transaction_id": self.transaction_id,
            "reason": self.reason,
            "origin": self.origin,
            "size": self.size,
            "obstacle": self.obstacle,
            "state": self.state,
            "failed_as": self.successor and self.successor.id,
            "marks": [
                {"action": deed.action, "at": deed.at, "who": deed.who, "why": deed.why, "outcome": self._outcome(deed)}
                for deed in self.deeds
            ],
        }

    def _outcome(self, deed: Deed) -> str:
        if deed is self.deeds[-1] and self.state != "open":
            return self.state
        if deed.action == "dismiss":
            return "dismissed"
        if deed.progress == "unsent":
            return "unsent"
        return "failed" if self.successor else _STATE_AFTER[deed.progress]


def details(letter: Letter, record: Envelope) -> dict[str, Any]:
    """As plain data. `value` is for reading; `value_base64` is exact even where it is not UTF-8."""
    return letter.summary() | {
        "key": _text(record.key),
        "headers": {name: _text(value) for name, value in record.headers.items() if name not in _ADDED},
        "value": _text(record.value),
        "value_base64": None if record.value is None else base64.b64encode(record.value).decode(),
    }


def replayed_headers(record: Envelope) -> h.Headers:
    return [header for header in record.all_headers() if header[0] == h.ORIGIN or header[0] not in _ADDED]


def _obstacle(record: Envelope) -> str:
    channel = channel_of(record.text(h.ORIGIN).partition(" ")[0])
    if not channel or channel == "forwarded":
        return "It did not come from one of the service's inputs."
    if h.TYPE not in record.headers and record.headers.keys() <= {*_ADDED} and "do not fit here" in record.reason:
        return "Only its beginning was kept. Send a smaller record."
    if channel == "commands" and record.text(h.TRANSACTION_ID).startswith(h.TRACKED):
        return "A tracker sent it, and only that knows whether it is still wanted. Use `sagabus retry` on its run."
    if len(record.value or b"") > _REPLAY_BYTES // 2 and (
        record_size(record.key, record.value, replayed_headers(record)) > _REPLAY_BYTES
    ):
        return "It is too large for the service's `forwarded` topic. Send a smaller record."
    return ""


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode(errors="backslashreplace")
