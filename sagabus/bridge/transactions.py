"""The commands that a bridge has accepted: none is written twice, and a reply answers the oldest that it fits."""

from typing import Any, NamedTuple, Self

from sagabus.bridge.mappings import Sink
from sagabus.errors import BadInput
from sagabus.participant.jobs import ANSWER, Recorded
from sagabus.participant.undoing import UNDONE_KEPT, undoing_name
from sagabus.wire import headers as h
from sagabus.wire.builtin import Errored, clip
from sagabus.wire.codec import encode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.wire.requests import ReplyTo
from sagabus.wire.routing import check_key, digest
from sagabus.worker.batch import Batch
from sagabus.worker.rows import WAKE, expiry, row_key

_OPEN = "w"
_DONE = "sagabus.done"
# They share a row, which is written whole.
MOST_OPEN = 100
EXPIRED = "It had expired before it could be written."


class Asked(NamedTuple):
    id: str
    process_id: str
    attempt: int
    sent: int
    answers: list[str]
    reply_to: Any
    headers: dict[str, str]

    @classmethod
    def of(cls, envelope: Envelope, batch: Batch, answers: list[str]) -> Self:
        id = envelope.text(h.TRANSACTION_ID) or f"{batch.service}:{digest(envelope.identity())}"
        sent = max(envelope.number(h.SENT) or envelope.timestamp, envelope.number(h.NOT_BEFORE))
        to, headers = batch.reply_to(envelope), h.propagated(envelope.headers, ())
        names = check_key(id, "The TransactionId"), envelope.process_id()
        return cls(*names, envelope.number(h.ATTEMPT) or 1, sent, answers, to and list(to), headers)


class Transactions:
    def __init__(self, batch: Batch, retention: int) -> None:
        self._batch, self._table, self._retention = batch, batch.table, retention

    def may_write(self, reference: str, asked: Asked, envelope: Envelope) -> bool:
        """If not, whatever is owed to its sender has been sent. Raises `BadInput` for what must not be dropped."""
        recorded, now = Recorded.load(self._table, reference, asked.id), self._batch.now()
        if recorded and recorded.undone:
            self.refuse([asked], "It has already been compensated.")
        elif recorded and recorded.type:
            self._send([asked], asked.id, recorded.type, recorded.text)
        elif recorded:
            self.ask_again(reference, asked)
            if recorded.verdict == "uncertain":
                self.refuse([asked], recorded.text)
        elif 0 < envelope.number(h.EXPIRES) <= now:
            self.refuse([asked], EXPIRED)
        elif asked.sent + self._retention < now:
            raise BadInput("It was first sent longer ago than commands are remembered, so it may have been written.")
        elif len(self._open(reference)) >= MOST_OPEN:
            raise BadInput(f"{MOST_OPEN} commands with the reference {reference!r} await a reply, which is the limit.")
        else:
            if undoes := envelope.text(h.UNDOES):
                Recorded(undone=True).save(self._table, reference, check_key(undoes), self._keep_until(asked))
            return True
        return False

    def is_undone_by_another(self, reference: str, asked: Asked, envelope: Envelope, sink: Sink) -> bool:
        """Whether another saga has sent the same compensation for the same event. Its answer is then this one's too.

        While that is still open nothing is sent, and the tracker asks again.
        """
        event, table = envelope.text(h.UNDOES_EVENT), self._table
        if not event or Recorded.load(table, reference, asked.id):
            return False
        first = Recorded.load(table, reference, undoing_name(envelope.type, event))
        theirs = first and Recorded.load(table, reference, first.text)
        if not theirs or theirs.type in sink.failures:
            return False
        if theirs.type:
            self._send([asked], asked.id, theirs.type, theirs.text)
        return True

    def accept(self, reference: str, asked: Asked, envelope: Envelope) -> None:
        """It is open from now, since its reply can come before the write is known to have been made."""
        until = self._keep_until(asked)
        if event := envelope.text(h.UNDOES_EVENT):
            until = max(until, self._batch.now() + UNDONE_KEPT)
            Recorded(text=asked.id).save(self._table, reference, undoing_name(envelope.type, event), until)
        Recorded().save(self._table, reference, asked.id, until)
        if asked.answers:
            self._keep_open(reference, [*self._open(reference), asked])

    def ask_again(self, reference: str, asked: Asked) -> None:
        if asked.answers:
            self._keep_open(reference, [asked if each.id == asked.id else each for each in self._open(reference)])

    def written(self, reference: str, askers: list[Asked]) -> None:
        if not (asked := askers[-1]).answers:
            self._record(reference, asked, Recorded(type=_DONE, text="{}"))
            self._send(askers, asked.id, _DONE, "{}")

    def doubt(self, reference: str, askers: list[Asked], why: str) -> None:
        """It may have been written, so it never is again. It stays open, for a reply would settle the doubt."""
        self._record(reference, askers[-1], Recorded(verdict="uncertain", text=why))
        self.refuse(askers, why)

    def forget(self, reference: str, asked: Asked) -> None:
        """It was not written, so another attempt may be."""
        if not self._is_undone(reference, asked):
            self._table.delete(row_key(ANSWER, reference, asked.id))
        if asked.answers:
            self._keep_open(reference, [each for each in self._open(reference) if each.id != asked.id])

    def is_answered(self, reference: str, id: str) -> bool:
        recorded = Recorded.load(self._table, reference, id)
        return bool(recorded and recorded.type)

    def answer(self, reference: str, reply: Envelope) -> bool:
        """Whether the reply answers a command, or repeats one that did."""
        if Recorded.load(self._table, reference, reply.identity()):
            return True
        waiting = self._open(reference)
        if asked := next((each for each in waiting if reply.type in each.answers), None):
            Recorded().save(self._table, reference, reply.identity(), self._keep_until(asked))
            self._keep_open(reference, [each for each in waiting if each is not asked])
            text = reply.payload().decode()
            self._replace(reference, asked, Recorded(type=reply.type, text=text))
            self._send([asked], asked.id, reply.type, text)
        return asked is not None

    def refuse(self, askers: list[Asked], why: str) -> None:
        asked, text = askers[-1], encode(Errored(message=clip(why))).decode()
        self._send(askers, f"{asked.id}:error:{asked.attempt}", "sagabus.error", text)

    def _record(self, reference: str, asked: Asked, recorded: Recorded) -> None:
        if not self._is_undone(reference, asked):
            self._replace(reference, asked, recorded)

    def _replace(self, reference: str, asked: Asked, recorded: Recorded) -> None:
        """It is kept no shorter than the record before it."""
        before = self._table.raw(row_key(ANSWER, reference, asked.id))
        recorded.save(
            self._table, reference, asked.id, max(self._keep_until(asked), int(before[WAKE]) if before else 0)
        )

    def _is_undone(self, reference: str, asked: Asked) -> bool:
        recorded = Recorded.load(self._table, reference, asked.id)
        return bool(recorded and recorded.undone)

    def _send(self, askers: list[Asked], id: str, type_name: str, text: str) -> None:
        batch, asked, service = self._batch, askers[-1], service_of(type_name)
        headers = h.cloud_event(batch.source, id, type_name, asked.process_id, asked.id)
        headers += [(h.ATTEMPT, b"%d" % asked.attempt), *h.encoded(asked.headers)]
        topic = batch.topics.name(batch.service if service == BUILT_IN else service, "events")
        batch.send(topic, asked.process_id.encode(), text.encode(), headers)
        for to in filter(None, (each.reply_to for each in askers)):
            batch.reply(ReplyTo(*to), type_name, text.encode())

    def _open(self, reference: str) -> list[Asked]:
        waiting = [Asked(*row) for row in self._table.get(row_key(_OPEN, reference)) or ()]
        return [each for each in waiting if each.sent + self._retention >= self._batch.now()]

    def _keep_open(self, reference: str, waiting: list[Asked]) -> None:
        key = row_key(_OPEN, reference)
        if waiting:
            self._table.put(key, list(map(list, waiting)), expiry(max(map(self._keep_until, waiting))))
        else:
            self._table.delete(key)

    def _keep_until(self, asked: Asked) -> int:
        return max(self._batch.now(), asked.sent) + self._retention
