"""One call of a handler. Whatever it changes or sends is gathered here, and reaches the batch only if it answers."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from sagabus.errors import BadInput, DefinitionError, Refused
from sagabus.participant.blocks import Blocks, Results
from sagabus.participant.context import Context, Original
from sagabus.participant.jobs import STATE, Job, Recorded, Verdict
from sagabus.participant.state import KeyedState
from sagabus.participant.threads import in_thread
from sagabus.plan.deferred import finished
from sagabus.plan.durations import Duration, remaining
from sagabus.wire import headers as h
from sagabus.wire.builtin import Done, Fail, Failed, clip, kinds_of, text_of
from sagabus.wire.codec import decode, encode
from sagabus.wire.messages import Event, Failure, Message, spec_of
from sagabus.wire.routing import check_key, digest, home_of, routing_key
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key

if TYPE_CHECKING:
    from sagabus.participant.service import ParticipantService

Outgoing = tuple[str, bytes, bytes, h.Headers]
"""Topic, key, value and headers."""


class Call:
    # Most calls use none of these, and so never pay for setting them.
    verdict: Verdict = "success"
    answer_type = answer_text = ""
    new_state: str | None = None
    original: Original | None = None
    stored_state: str | None = None
    """Set by an inbox, whose copy of the state may be ahead of Kafka's."""
    _state: KeyedState | None = None
    _blocks: Blocks | None = None
    _handled: Any = None
    _skipped = False

    def __init__(self, service: "ParticipantService", batch: Batch, job: Job, recorded: Recorded) -> None:
        self.service, self.batch, self.job, self.recorded = service, batch, job, recorded
        self.outgoing: list[Outgoing] = []
        self.headers = h.propagated(job.envelope.headers, service.propagate)
        """Those that go on to whatever it sends."""

    async def run(self, resources: dict[str, Any]) -> None:
        """Raises whatever makes the outcome unknown."""
        handler = self.job.handler
        arguments = {handler.message_param: self.job.message, **resources}
        if handler.context_param:
            arguments[handler.context_param] = Context(self)
        if handler.original_param:
            arguments[handler.original_param] = self.original_answer()
        returned: Any
        try:
            if self.has_nothing_to_undo():
                returned = Done()
            elif handler.middleware:
                returned = await self._through(0, arguments)
            else:
                returned = await (handler.function(**arguments) if handler.is_async else self._in_thread(arguments))
            if not isinstance(returned, Event):
                returned = await self._finished(returned)
        except Fail as fail:
            self.outgoing.clear()
            returned = Failed(reason=clip(text_of(fail)), kinds=kinds_of(fail), answers=handler.answer_types())
        if self._blocks:
            self._blocks.check_awaited()
        self._accept(returned)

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
        return self.service.is_atomic(self.job.envelope.text(h.UNDOES_TYPE))

    def state(self) -> KeyedState:
        if self._state is None:
            if self.service.state is None:
                raise DefinitionError(
                    f'"{self.batch.service}" keeps no state. Declare it: `Participant(..., state=Model)`.'
                )
            stored = self.stored_state or self.batch.table.get(row_key(STATE, self.job.key))
            self._state = KeyedState(self.service.state, stored)
        return self._state

    def blocks(self) -> Blocks:
        if self._blocks is None:
            results, service = self.recorded.blocks or {}, self.service
            self._blocks = Blocks(results, self._save_blocks, self.batch.committed, service.block_threads, service.loop)
        return self._blocks

    def queue(
        self, message: Message, process_id: str, delay: Duration | None, headers: Mapping[str, str] | None
    ) -> None:
        job, batch, spec = self.job, self.batch, spec_of(type(message))
        id = f"{batch.service}:{digest(job.id, job.key, str(len(self.outgoing)))}"
        made = h.cloud_event(
            batch.source, f"{id}:1", spec.type, check_key(process_id), id if spec.is_command else job.id
        )
        if not spec.is_command:
            made.append((h.OUTCOME, h.INTERIM))
        if delay is not None:
            made.append((h.NOT_BEFORE, b"%d" % (batch.now() + remaining(delay, "`delay`"))))
        made += h.encoded(h.check_user_headers({**self.headers, **headers}) if headers else self.headers)
        topic = batch.topics.name(*home_of(spec, batch.service))
        self.outgoing.append((topic, routing_key(message, spec, process_id).encode(), encode(message), made))

    def _save_blocks(self, results: Results) -> None:
        self.recorded.blocks, job = results, self.job
        self.recorded.save(self.batch.table, job.key, job.id, self.service.keep_until(job, self.batch.now()))

    def _check_remembered(self) -> None:
        """No record of a success means that there was none only for as long as records are kept."""
        job, service = self.job, self.service
        if not 0 < job.undoes_sent < self.batch.now() - service.retention:
            return
        # Any other original has its effects outside, where its compensation looks them up.
        if service.state or service.inbox or service.is_atomic(job.envelope.text(h.UNDOES_TYPE)):
            raise Refused(
                f'What it undoes was sent longer ago than "{service.name}" keeps answers, so nobody knows whether '
                "that happened. Check, undo it by hand if it did, and resolve this."
            )

    async def _through(self, depth: int, arguments: dict[str, Any]) -> Any:
        handler = self.job.handler
        if depth < len(handler.middleware):
            following = partial(self._following, depth + 1, arguments)
            return await finished(handler.middleware[depth](self.job.message, Context(self), following), handler.name)
        returned = handler.function(**arguments) if handler.is_async else await self._in_thread(arguments)
        self._handled = await finished(returned, handler.name)
        return self._handled

    def _following(self, depth: int, arguments: dict[str, Any]) -> Any:
        async def following() -> Any:
            self._skipped = False
            return await self._through(depth, arguments)

        self._skipped = True
        return following()

    async def _in_thread(self, arguments: dict[str, Any]) -> Any:
        return await in_thread(self.service.threads, partial(self.job.handler.function, **arguments))

    async def _finished(self, returned: Any) -> Any:
        """A slip in a middleware must not pass for a success that declares no answer."""
        name = self.job.handler.name
        if returned is not None:
            return await finished(returned, name)
        if self._skipped or (isinstance(self._handled, Failure) and self.job.handler.takes_commands):
            slip = f"did not await {name}" if self._skipped else f"dropped the failure that {name} returned"
            raise TypeError(f"A middleware {slip}. End it with `return await call_next()`.")
        return None

    def _accept(self, returned: Any) -> None:
        handler, message = self.job.handler, self.job.message
        if handler.takes_commands:
            answers = spec_of(type(message)).answers
            if returned is None and (Done in answers or all(spec_of(answer).is_failure for answer in answers)):
                returned = Done()
            if type(returned) not in answers and type(returned) not in (Done, Failed):
                names = " | ".join(answer.__name__ for answer in answers) or "None"
                raise TypeError(f"{handler.name} returned {type(returned).__name__}, but its command declares {names}.")
        elif not isinstance(returned, Event):
            for each in returned if isinstance(returned, list) else [] if returned is None else [returned]:
                if not isinstance(each, Message):
                    raise TypeError(f"{handler.name} returned {type(each).__name__}. Return messages, or None.")
                self.queue(each, self.job.process_id, None, None)
            returned = None
        if returned is not None:
            spec = spec_of(type(returned))
            self.answer_type, self.answer_text = spec.type, encode(returned).decode()
            if spec.is_failure:
                self.verdict = "failure"
        if self._state is not None and self.verdict == "success":
            self.new_state = self._state.changed()
