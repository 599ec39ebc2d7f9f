"""Deciding whether a message may run, running it, and recording and sending what came of it."""

import asyncio
import logging
from functools import cache
from time import perf_counter
from typing import Final

from sagabus.errors import is_interrupt
from sagabus.participant.call import Call, Emitted
from sagabus.participant.inbox import Inbox
from sagabus.participant.invocation import invoke
from sagabus.participant.jobs import FORGOTTEN, STATE, Job, Recorded, Verdict
from sagabus.participant.limits import put_off_for
from sagabus.participant.original import Original
from sagabus.participant.quarantine import ProcessDied
from sagabus.participant.runtime import Runtime
from sagabus.participant.undoing import shared_id
from sagabus.wire import headers as h
from sagabus.wire.builtin import EXPIRED, LATER, Errored, Later, Payload, clip, describe, kinds_of
from sagabus.wire.codec import decode, encode
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.wire.routing import digest
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.state_store import FAR
from sagabus.worker.store import StoreFailed

logger = logging.getLogger("sagabus")

_DIED: Final = "The process died or froze while this ran alone. Look for a segfault, the OOM killer, or a held GIL."
_OUTCOMES: Final = {outcome.decode(): (h.OUTCOME, outcome) for outcome in (h.SUCCESS, h.FAILURE, h.UNCERTAIN)}


class Answering:
    def __init__(self, runtime: Runtime, inbox: Inbox | None, batch: Batch) -> None:
        self._runtime, self._inbox, self._batch = runtime, inbox, batch
        self._topic_of = cache(self._find_topic)

    async def attempt(self, job: Job, now: int) -> bool:
        """Returns False if the job is to be tried again, at its `retry_at`."""
        batch, recorded = self._batch, self._recorded(job)
        if not self._may_run(job, recorded, now):
            return True
        recorded = recorded or Recorded()
        call, began = Call(self._runtime, batch, job, recorded), perf_counter()
        try:
            if job.undoes:
                call.original = self._mark_undone(job)
            inbox = self._inbox
            # With an inbox the database has the last word, also on what a compensation undoes and on keyed state.
            in_inbox = inbox and (
                inbox.takes_every_call or job.handler.inbox_params or job.undoes or self._runtime.state
            )
            await (inbox.run(call) if inbox and in_inbox else invoke(call, job.handler.resources))
            if call.outgoing or (call.answer_type and not job.handler.takes_commands):
                # A saga that has run has its topics, so a name that has none is a slip.
                await batch.topics.require_foreign([name for name in call.signalled if name not in batch.topics.known])
                topics = [outgoing[0] for outgoing in call.outgoing]
                # The topics of a command's answers were checked at the start.
                topics += [] if job.handler.takes_commands else [self._topic_of(call.answer_type or BUILT_IN)]
                await batch.topics.require_writable(topics)
        except BaseException as error:
            # The task cannot be asked whether it was cancelled: a handler's own TaskGroup can leave it saying so.
            is_cancelled = isinstance(error, asyncio.CancelledError | GeneratorExit) and batch.lost.done()
            if is_cancelled or isinstance(error, StoreFailed) or is_interrupt(error):
                raise
            if delay := put_off_for(error):
                self._count(job, "later", began)
                return self._put_off(job, call, delay, isinstance(error, BaseExceptionGroup))
            self._count(job, "error", began)
            return self._erred(job, call, error)
        self._count(job, call.verdict, began)
        self._answered(job, call)
        return True

    def killed(self, job: Job) -> bool:
        """As `attempt`, for one that its process did not survive."""
        job.standing = "free"
        recorded = self._recorded(job) or Recorded()
        if recorded.undone or recorded.verdict in _OUTCOMES:
            return False
        recorded.trials = job.trials
        self._count(job, "error", perf_counter())
        error = ProcessDied(_DIED)
        return self._erred(job, Call(self._runtime, self._batch, job, recorded), error)

    def earlier_trials(self, job: Job) -> int:
        recorded = self._recorded(job)
        return recorded.trials if recorded else 0

    def _recorded(self, job: Job) -> Recorded | None:
        batch = self._batch
        if job.undoes_event:
            job.id = shared_id(batch.table, job.lane, job.answers_id, job.envelope.type, self._undone(job), batch.now())
        return Recorded.load(batch.table, job.lane, job.id)

    def _may_run(self, job: Job, recorded: Recorded | None, now: int) -> bool:
        if recorded and recorded.undone:
            self._refuse(job, "It has already been compensated.")
        elif recorded and (recorded.verdict in _OUTCOMES or _has_erred(job, recorded)):
            if job.handler.takes_commands:
                headers = h.propagated(job.envelope.headers, self._runtime.propagate)
                self._send(job, recorded.verdict, recorded.attempt, recorded.type, recorded.text, headers)
        elif 0 < job.expires <= now:
            self._refuse(job, EXPIRED)
        elif recorded is None and self._runtime.may_have_forgotten(job, now):
            self._refuse(job, FORGOTTEN)
            if not job.tracked:
                self._batch.dead_letter(job.envelope, FORGOTTEN)
        else:
            return True
        return False

    def _refuse(self, job: Job, why: str) -> None:
        """Say that the outcome is unknown, without running anything."""
        if job.handler.takes_commands:
            self._send(job, "error", job.attempt, "sagabus.error", encode(Errored(message=clip(why))).decode(), {})

    def _undone(self, job: Job) -> str:
        """The event that a compensation undoes. It may name an error, after which a replay has succeeded."""
        original = (
            None if h.ORIGINAL in job.envelope.headers else Recorded.load(self._batch.table, job.lane, job.undoes)
        )
        succeeded = original and original.verdict == "success"
        return digest(self._batch.source.decode(), job.undoes) if succeeded else job.undoes_event

    def _mark_undone(self, job: Job) -> Original:
        """From here on the original cannot run, even if it has yet to arrive."""
        table, envelope = self._batch.table, job.envelope
        original = Recorded.load(table, job.lane, job.undoes) or Recorded()
        if original.attempt and not self._inbox:
            job.undoes_sent = 0  # however old, it is on record, and a success would have replaced that
        original.undone = True
        original.save(table, job.lane, job.undoes, self._runtime.keep_until(job, self._batch.now()))
        if h.ORIGINAL in envelope.headers:
            return Original(job.undoes, Payload(type=envelope.text(h.ORIGINAL_TYPE), text=envelope.text(h.ORIGINAL)))
        succeeded = original.verdict == "success"
        return Original(job.undoes, Payload(type=original.type, text=original.text) if succeeded else None)

    def _answered(self, job: Job, call: Call) -> None:
        batch, verdict = self._batch, call.verdict
        # An attempt that erred, or that a crash cut short, may have had the effect which this failure denies.
        if verdict == "failure" and not job.handler.atomic and _may_have_acted(job, call.recorded):
            verdict = "uncertain"
        if call.new_state is not None:
            batch.table.put(row_key(STATE, job.lane), call.new_state)
        for emitted in call.outgoing:
            self._emit(job, emitted)
        recorded = Recorded(verdict, job.attempt, call.answer_type, call.answer_text)
        recorded.save(batch.table, job.lane, job.id, self._runtime.keep_until(job, batch.now()))
        if call.answer_type:
            self._send(job, verdict, job.attempt, call.answer_type, call.answer_text, call.headers)

    def _erred(self, job: Job, call: Call, error: BaseException) -> bool:
        batch, now, recorded = self._batch, self._batch.now(), call.recorded
        where = f"{self._runtime.name}.{job.handler.name}"
        fields = {"process_id": job.process_id, "transaction_id": job.id}
        logger.warning("%s raised on attempt %d.", where, job.attempt, exc_info=error, extra=fields)
        event = Errored(message=describe(error), kinds=kinds_of(error), answers=job.handler.answer_types())
        delay = None if job.tracked else self._delay(job, event, now)
        recorded.attempt = job.attempt
        if delay is None:
            recorded.verdict, recorded.type, recorded.text = "error", "sagabus.error", encode(event).decode()
            self._send(job, "error", job.attempt, recorded.type, recorded.text, call.headers)
            if not job.tracked:
                batch.dead_letter(
                    job.envelope, f"{where} raised on each of {job.attempt} attempts. The last: {event.message}"
                )
                # With no verdict on record, a replay of the dead letter runs.
                recorded.verdict = ""
        else:
            job.attempt += 1
            self._again(job, now + delay)
        recorded.save(batch.table, job.lane, job.id, self._runtime.keep_until(job, now + (delay or 0)))
        return delay is None

    def _put_off(self, job: Job, call: Call, delay: int, has_other_tasks: bool) -> bool:
        """A saga's command goes back to its tracker, where a pause, a cancel or a deadline can reach it."""
        batch, recorded = self._batch, call.recorded
        may_have_acted = has_other_tasks or bool(recorded.blocks) or _may_have_acted(job, recorded)
        later = Later(milliseconds=delay, may_have_acted=may_have_acted and not job.handler.atomic)
        if job.tracked:
            recorded.verdict = "error" if later.may_have_acted else "later"
            recorded.attempt, recorded.type, recorded.text = job.attempt, LATER, encode(later).decode()
            self._send(job, recorded.verdict, job.attempt, recorded.type, recorded.text, call.headers)
        else:
            recorded.attempt = job.attempt if later.may_have_acted else recorded.attempt
            self._again(job, min(batch.now() + delay, job.expires or FAR))
        # For a job that stays here, the record calls for the commit which keeps its time.
        recorded.save(batch.table, job.lane, job.id, self._runtime.keep_until(job, batch.now() + delay))
        return job.tracked

    def _again(self, job: Job, time: int) -> None:
        # This attempt may have changed a list in it.
        job.retry_at, job.message = time, decode(type(job.message), job.envelope.payload())

    def _delay(self, job: Job, event: Errored, now: int) -> int | None:
        job.since = job.since or now
        try:
            covered = job.handler.retry.covers(event)
        except BaseException as error:
            if is_interrupt(error):
                raise
            logger.exception("The `when` of the retry policy of %s raised, so there is no retry.", job.handler.name)
            return None
        return job.handler.retry.delay(job.attempt - 1, now - job.since, job.id) if covered else None

    def _send(
        self, job: Job, verdict: Verdict, attempt: int, type_name: str, text: str, propagated: dict[str, str]
    ) -> None:
        batch, body = self._batch, text.encode()
        # The same id each time that a recorded answer is sent, so that readers see one event.
        is_open = verdict in ("error", "later")
        id = f"{job.answers_id}:{verdict}:{attempt}" if is_open else job.answers_id
        headers = h.cloud_event(batch.source, id, type_name, job.process_id, job.answers_id)
        headers.append(h.number(h.ATTEMPT, attempt) if is_open else _OUTCOMES[verdict])
        if propagated:
            headers += h.encoded(propagated)
        self._deliver(job, type_name, body, headers)

    def _emit(self, job: Job, emitted: Emitted) -> None:
        self._batch.send(*emitted)

    def _deliver(self, job: Job, type_name: str, body: bytes, headers: h.Headers) -> None:
        self._batch.send(self._topic_of(type_name), job.process_id.encode(), body, headers)
        if job.reply_to:
            self._batch.reply(job.reply_to, type_name, body)

    def _find_topic(self, type_name: str) -> str:
        service = service_of(type_name)
        return self._batch.topics.name(self._batch.service if service == BUILT_IN else service, "events")

    def _count(self, job: Job, outcome: str, began: float) -> None:
        tally, name, type_name = self._batch.tally, self._runtime.name, job.envelope.type
        tally.counts["messages_handled", name, type_name, outcome] += 1
        tally.seconds["handler_duration_seconds", name, type_name].append(perf_counter() - began)


def _may_have_acted(job: Job, recorded: Recorded) -> bool:
    """On an earlier attempt."""
    return job.envelope.suspect or (recorded.attempt > 0 and recorded.verdict != "later")


def _has_erred(job: Job, recorded: Recorded) -> bool:
    """Or was put off, on this very attempt. Two sagas that share a compensation count their attempts apart."""
    return bool(recorded.verdict) and job.attempt <= recorded.attempt and not job.undoes_event
