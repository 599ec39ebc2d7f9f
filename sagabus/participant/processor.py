"""Turning a partition's records into jobs."""

from sagabus.errors import BadInput
from sagabus.participant.answering import Answering
from sagabus.participant.handler import Handler
from sagabus.participant.jobs import QUEUED, STATE, Job
from sagabus.participant.lanes import Lanes
from sagabus.participant.refusals import refuse
from sagabus.participant.runtime import Runtime
from sagabus.wire import headers as h
from sagabus.wire.builtin import NO_HANDLER, Payload
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.readings import next_reading
from sagabus.wire.requests import ReadState, State
from sagabus.wire.routing import address_of, key_from
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key, unpack


class ParticipantProcessor(Lanes):
    def __init__(self, runtime: Runtime, batch: Batch, answering: Answering) -> None:
        super().__init__(runtime, batch, answering, self._revive)
        self._routes = {(batch.topics.name(*address), name): route for (address, name), route in runtime.routes.items()}
        self._rekeyed_at = 0
        self._resume()

    def receive(self, envelope: Envelope) -> None:
        if route := self._routes.get((envelope.topic, envelope.type)):
            envelope.check_size()
            if job := self._job(envelope, *route):
                self._backlog.add(job)
        elif (channel := address_of(envelope.topic)[1]) == "queries" and envelope.type == spec_of(ReadState).type:
            self._read_state(envelope)
        elif not envelope.type or channel != "events":
            self._unknown(envelope)

    def wake(self, key: bytes, until: int) -> None:
        self._batch.table.expire(key)

    def _job(self, envelope: Envelope, handler: Handler, cls: type[Message]) -> Job | None:
        batch = self._batch
        job = Job(envelope, handler, batch.service, batch.reply_to(envelope) if handler.takes_commands else None)
        h.propagated(envelope.headers, self._runtime.propagate)
        try:
            job.message, stored = next_reading(cls, envelope.payload())
        except BadInput as error:
            refuse(batch, envelope, error)
            return None
        if stored is not envelope.value:
            # A default was drawn, and an attempt after a crash must see the same.
            envelope.value, job.must_save = stored, True
        # A compensation has its command's key, whatever its own type names.
        if (field := handler.key or spec_of(cls).key) and not (job.undoes and job.tracked):
            job.key = key_from(job.message, field)
        elif job.tracked and envelope.key != envelope.headers.get(h.PROCESS_ID):
            job.key = envelope.routing_key()
        if spellings := self._runtime.spellings:
            job.key = spellings.get(job.key, job.key) if field or job.key != job.process_id else job.key
        return job if self._place(job) else None

    def _place(self, job: Job) -> bool:
        """Give it its lane. Returns False if it has been forwarded or deferred instead."""
        job.lane = job.key
        return self._batch.admit(job.envelope, job.key)

    def _revive(self, key: bytes, value: bytes, last_suspect: bytes) -> Job | None:
        row = unpack(value)
        envelope, job = Envelope.from_row(row[0]), None
        envelope.suspect = row[1] or key <= last_suspect
        try:
            if route := self._routes.get((envelope.topic, envelope.type)):
                job = self._job(envelope, *route)
            else:
                self._unknown(envelope)
        except BadInput as error:
            self._batch.dead_letter(envelope, str(error))
        if job and row_key(QUEUED, job.lane, "") != key[:-16]:
            # This deploy keys it otherwise, so it joins the end of that key's queue. The times keep the order.
            self._rekeyed_at = max(self._rekeyed_at + 1, self._batch.now())
            self._batch.defer(envelope, job.key, self._rekeyed_at)
            return None
        if job:
            job.restore(key, row)
        return job

    def _read_state(self, envelope: Envelope) -> None:
        key, to = envelope.routing_key(), self._batch.reply_to(envelope)
        key = self._runtime.spellings.get(key, key)
        if to and self._batch.admit(envelope, key):
            text = self._batch.table.get(row_key(STATE, key))
            self._batch.reply_with(to, State(payload=None if text is None else Payload(text=text)))

    def _unknown(self, envelope: Envelope) -> None:
        envelope.payload()
        known = (
            ", ".join(sorted(name for (_, channel), name in self._runtime.routes if channel == "commands")) or "none"
        )
        why = f'"{self._batch.service}" has no handler for the type {envelope.type[:200]!r}. Its commands: {known}.'
        refuse(self._batch, envelope, BadInput(why), [NO_HANDLER])
