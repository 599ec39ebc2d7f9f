"""A message that has been read and has yet to be answered, and the record of what became of it."""

from typing import Any, Final, Literal, Self

from sagabus.participant.handler import Handler
from sagabus.participant.limiter import Permit
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Message
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import check_key, digest
from sagabus.worker.rows import expiry, row_key
from sagabus.worker.table import Table

# The kinds of a participant's rows.
ANSWER: Final = "a"
QUEUED: Final = "q"
STATE: Final = "s"
SUSPECT: Final = "u"

FORGOTTEN: Final = "It was first sent longer ago than answers are kept, so it may have run already."

Verdict = Literal["", "success", "failure", "uncertain", "error", "later"]
Standing = Literal["free", "watched", "on trial", "killed"]
"""See `screening` and `quarantine`. "killed": its process died in its trial, which has yet to count as an error."""


class Job:
    __slots__ = (
        *("attempt", "envelope", "expires", "handler", "id", "key", "lane", "message", "process_id", "reply_to"),
        *("answers_id", "retry_at", "row", "sent", "since", "tracked", "undoes", "undoes_event", "undoes_sent"),
        *("began", "must_save", "permit", "size", "standing", "suspicion", "trials", "was_suspect"),
    )

    def __init__(self, envelope: Envelope, handler: Handler, participant: str, reply_to: ReplyTo | None) -> None:
        """Raises `BadInput` for a header that cannot be read."""
        self.envelope, self.handler, self.reply_to = envelope, handler, reply_to
        self.process_id = self.key = self.lane = envelope.process_id()
        """The lane is the routing key, unless that is not what has placed the job in its partition."""
        self.message: Message
        self.attempt, self.sent, self.expires, self.undoes = 1, envelope.timestamp, 0, ""
        id = envelope.text(h.TRANSACTION_ID) if handler.takes_commands else ""
        self.id = (
            check_key(id, "The TransactionId") if id else f"{participant}:{digest(envelope.topic, envelope.identity())}"
        )
        self.answers_id = self.id
        """The transaction that its answer closes. It runs under another only as a second saga's compensation."""
        self.undoes_event, self.undoes_sent = "", 0
        self.must_save = envelope.suspect
        """Its row must commit before its handler is called: a suspect's is what counts a second crash."""
        self.was_suspect = False
        """Its row said so before this owner read it."""
        self.permit: Permit | None = None
        self.suspicion = 0
        """While it is screened: 1 after two crashes, and one more for each at which it was watched."""
        self.trials = 0
        self.standing: Standing = "free"
        self.size, self.began = len(envelope.value or b""), 0
        self.tracked = id.startswith(h.TRACKED)
        """A tracker drives it, and does the retrying."""
        if handler.takes_commands:
            headers = envelope.headers
            if headers.get(h.ATTEMPT) != b"1":
                self.attempt = envelope.number(h.ATTEMPT) or 1
            self.sent = envelope.number(h.SENT) or self.sent
            if h.NOT_BEFORE in headers:
                self.sent = max(self.sent, envelope.number(h.NOT_BEFORE))
            if h.EXPIRES in headers:
                self.expires = envelope.number(h.EXPIRES)
            if h.UNDOES in headers:
                self.undoes = check_key(envelope.text(h.UNDOES), f"Header {h.UNDOES}")
                self.undoes_event, self.undoes_sent = envelope.text(h.UNDOES_EVENT), envelope.number(h.UNDOES_SENT)
        self.since = self.retry_at = 0
        """While the participant retries it: the time of its first call, and of its next."""
        self.row = b""
        """Its key in the table, once a commit has had to pass it."""

    def to_row(self) -> list[Any]:
        row = [self.envelope.to_row(), self.envelope.suspect, self.attempt, self.since, self.retry_at]
        if self.suspicion:
            return [*row, self.trials, self.standing, self.suspicion]
        return [*row, self.trials, self.standing] if self.trials else row

    def restore(self, key: bytes, row: list[Any]) -> None:
        self.row, (self.was_suspect, self.attempt, self.since, self.retry_at) = key, row[1:5]
        self.trials, self.standing = row[5:7] or (0, "free")
        self.suspicion = row[7] if len(row) > 7 else 0
        self.must_save = self.to_row() != row

    def note_crash(self, is_head: bool) -> None:
        """Its queue was being served when a process died."""
        if self.standing == "watched":
            self.standing, self.suspicion = "free", self.suspicion + 1
        elif self.standing != "free":
            self.standing = "killed"
        elif self.trials:
            self.trials += is_head
        elif self.was_suspect:
            self.suspicion = self.suspicion or 1


class Recorded:
    def __init__(
        self,
        verdict: Verdict = "",
        attempt: int = 0,
        type: str = "",
        text: str = "",
        undone: bool = False,
        blocks: dict[str, list[str]] | None = None,
        trials: int = 0,
    ) -> None:
        self.verdict: Verdict = verdict
        self.attempt, self.type, self.text, self.blocks = attempt, type, text, blocks
        self.undone = undone
        """Its compensation has been seen, so it must never run."""
        self.trials = trials
        """It has killed a process, so the attempts that a tracker sends next run alone as well."""

    @classmethod
    def load(cls, table: Table, key: str, id: str) -> Self | None:
        row = table.get(row_key(ANSWER, key, id))
        return row and cls(*row)

    def save(self, table: Table, key: str, id: str, keep_until: int) -> None:
        row = self.verdict, self.attempt, self.type, self.text, self.undone, self.blocks
        table.put(row_key(ANSWER, key, id), (*row, self.trials) if self.trials else row, expiry(keep_until))
