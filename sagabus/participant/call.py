"""One call of a handler. Whatever it changes or sends is gathered here, and reaches the batch only if it answers."""

from collections.abc import Callable
from typing import Any

from sagabus.errors import BadInput, DefinitionError, Refused
from sagabus.participant.blocks import Blocks, Results
from sagabus.participant.call_thread import CallThread
from sagabus.participant.jobs import STATE, Job, Recorded, Verdict
from sagabus.participant.original import Original
from sagabus.participant.runtime import Runtime
from sagabus.participant.state import KeyedState
from sagabus.plan.durations import remaining
from sagabus.wire import headers as h
from sagabus.wire.codec import decode, encode
from sagabus.wire.messages import Event, Message, spec_of
from sagabus.wire.routing import digest, home_of, routing_key
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

Emitted = tuple[str, bytes, bytes, h.Headers]
"""Topic, key, value and headers."""


class Call:
    # Most calls use none of these, and so never pay for setting them.
    verdict: Verdict = "success"
    answer_type: str = ""
    answer_text: str = ""
    new_state: str | None = None
    original: Original | None = None
    stored_state: str | None = None
    """Set by an inbox, whose copy of the state may be ahead of Kafka's."""
    keyed_state: KeyedState | None = None
    blocks: Blocks | None = None
    thread: CallThread | None = None
    """If all of its plain functions must run in one."""
    signalled: tuple[str, ...] = ()
    """The topics of the sagas to which it sends signals."""

    def __init__(self, runtime: Runtime, batch: Batch, job: Job, recorded: Recorded) -> None:
        self.runtime, self.batch, self.job, self.recorded = runtime, batch, job, recorded
        self.outgoing: list[Emitted] = []
        self.headers = h.propagated(job.envelope.headers, runtime.propagate)
        """Those that go on to whatever it sends."""

    def original_answer(self) -> Event | None:
        answer = self.original and self.original.answer
        cls = answer and self.job.handler.originals.get(answer.type)
        return decode(cls, answer.text.encode()) if answer and cls else None

    def has_nothing_to_undo(self) -> bool:
        """An atomic original that did not succeed did nothing, and this handler could not tell."""
        handler = self.job.handler
        if self.original is None:
            if handler.needs_original:
                raise BadInput(f"{handler.name} is a compensation, but this command names no transaction to undo.")
            return False
        if self.original.answer is None:
            self._check_remembered()
        if handler.needs_original:
            return self.original.answer is None or self.original.answer.type not in handler.originals
        if not handler.atomic or handler.original_param or self.original.answer is not None:
            return False
        return self.runtime.is_atomic(self.job.envelope.text(h.UNDOES_TYPE))

    def state(self) -> KeyedState:
        if self.keyed_state is None:
            if self.runtime.state is None:
                raise DefinitionError(
                    f'"{self.runtime.name}" keeps no state. Only a `Participant(..., state=Model)` does.'
                )
            stored = self.stored_state or self.batch.table.get(row_key(STATE, self.job.lane))
            self.keyed_state = KeyedState(self.runtime.state, stored)
        return self.keyed_state

    def run_block(self, name: str, function: Callable[[], Any]) -> Any:
        if self.blocks is None:
            results, runtime = self.recorded.blocks or {}, self.runtime
            threads = self.thread or runtime.block_threads
            self.blocks = Blocks(results, self._save_blocks, self.batch.committed, threads, runtime.loop)
        return self.blocks.run(name, function)

    def queue(self, message: Message, process_id: str, delay: object, headers: Any, saga: str = "") -> None:
        """With a `saga` it is a signal."""
        job, batch, spec = self.job, self.batch, spec_of(type(message))
        id = f"{batch.service}:{digest(job.id, job.key, str(len(self.outgoing)))}"
        made = h.cloud_event(batch.source, f"{id}:1", spec.type, process_id, id if spec.is_command or saga else job.id)
        if not spec.is_command and not saga:
            made.append((h.OUTCOME, h.INTERIM))
        if delay is not None:
            made.append((h.NOT_BEFORE, b"%d" % (batch.now() + remaining(delay, "`delay`"))))
        made += h.encoded(h.check_user_headers({**self.headers, **headers}) if headers else self.headers)
        topic = batch.topics.name(saga, "commands") if saga else batch.topics.name(*home_of(spec, batch.service))
        if saga and topic not in self.signalled:
            self.signalled += (topic,)
        key = process_id if saga else routing_key(message, spec, process_id)
        self.outgoing.append((topic, key.encode(), encode(message), made))

    def _save_blocks(self, results: Results) -> None:
        self.recorded.blocks, job = results, self.job
        self.recorded.save(self.batch.table, job.lane, job.id, self.runtime.keep_until(job, self.batch.now()))

    def _check_remembered(self) -> None:
        """No record of a success means that there was none only for as long as records are kept."""
        job, runtime = self.job, self.runtime
        if not 0 < job.undoes_sent < self.batch.now() - runtime.retention:
            return
        # Any other original has its effects outside, where its compensation looks them up.
        if runtime.state or runtime.has_inbox or runtime.is_atomic(job.envelope.text(h.UNDOES_TYPE)):
            raise Refused(
                f'What it undoes was sent longer ago than "{runtime.name}" keeps answers, so nobody knows whether '
                "that happened. Check, undo it by hand if it did, and resolve this."
            )
