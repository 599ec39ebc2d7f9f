"""One call of a handler. Whatever it changes or sends is gathered here, and reaches the batch only if it answers."""

import asyncio
import contextvars
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from sagabus.errors import BadInput, DefinitionError, TooLarge
from sagabus.participant.context import Context, Original
from sagabus.participant.jobs import STATE, Job, Recorded, Verdict
from sagabus.plan.durations import Duration, milliseconds
from sagabus.wire import headers as h
from sagabus.wire.builtin import Done, Fail, Failed, clip, kinds_of, text_of
from sagabus.wire.codec import PAYLOAD_LIMIT, decode, encode
from sagabus.wire.messages import Event, Message, spec_of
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
    _state: BaseModel | None = None
    _stored_state: str | None = None
    _block_names: set[str] | None = None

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
        except Fail as fail:
            self.outgoing.clear()
            returned = Failed(reason=clip(text_of(fail)), kinds=kinds_of(fail), answers=handler.answer_types())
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
        if handler.needs_original:
            return self.original.answer is None or self.original.answer.type not in handler.originals
        if not handler.atomic or handler.original_param or self.original.answer is not None:
            return False
        return self.service.is_atomic(self.job.envelope.text(h.UNDOES_TYPE))

    def state(self) -> BaseModel:
        if self._state is None:
            model = self._state_model()
            self._stored_state = self.batch.table.get(row_key(STATE, self.job.key))
            self._state = model() if self._stored_state is None else decode(model, self._stored_state.encode())
        return self._state

    def replace_state(self, state: Any) -> None:
        if not isinstance(state, model := self._state_model()):
            raise TypeError(f"`ctx.state` must be a {model.__name__}, not a {type(state).__name__}.")
        self._state = state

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
            made.append((h.NOT_BEFORE, b"%d" % (batch.now() + milliseconds(delay, "`delay`", zero=True))))
        made += h.encoded(h.check_user_headers({**self.headers, **headers}) if headers else self.headers)
        topic = batch.topics.name(*home_of(spec, batch.service))
        self.outgoing.append((topic, routing_key(message, spec, process_id).encode(), encode(message), made))

    def block(self, name: str) -> list[str] | None:
        self._block_names = self._block_names or set()
        if name in self._block_names:
            raise DefinitionError(f'{self.job.handler.name} runs block "{name}" twice. Give each block its own name.')
        self._block_names.add(name)
        return (self.recorded.blocks or {}).get(name)

    async def record_block(self, name: str, result: list[str]) -> None:
        blocks = {**(self.recorded.blocks or {}), name: result}
        if (size := sum(len(name) + len(text) for name, (_, text) in blocks.items())) > PAYLOAD_LIMIT:
            raise TooLarge(f"The results of its blocks are {size:,} bytes, over the limit of {PAYLOAD_LIMIT:,}.")
        self.recorded.blocks = blocks
        self.recorded.save(
            self.batch.table, self.job.key, self.job.id, self.service.keep_until(self.job, self.batch.now())
        )
        await self.batch.committed()

    async def _through(self, depth: int, arguments: dict[str, Any]) -> Any:
        handler = self.job.handler
        if depth < len(handler.middleware):
            return await handler.middleware[depth](
                self.job.message, Context(self), partial(self._through, depth + 1, arguments)
            )
        return await (handler.function(**arguments) if handler.is_async else self._in_thread(arguments))

    async def _in_thread(self, arguments: dict[str, Any]) -> Any:
        work = partial(contextvars.copy_context().run, self.job.handler.function, **arguments)
        future = asyncio.get_running_loop().run_in_executor(self.service.threads, work)
        try:
            return await asyncio.shield(future)
        finally:
            # A thread cannot be cancelled, and until it returns its key must stay taken.
            while not future.done():
                await asyncio.wait([future])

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
            body = encode(self._state)
            # Assignment skips validation, and state that cannot be read back would block its key for good.
            decode(type(self._state), body)
            if body.decode() != self._stored_state:
                self.new_state = body.decode()

    def _state_model(self) -> type[BaseModel]:
        if self.service.state is None:
            raise DefinitionError(
                f'"{self.batch.service}" keeps no state. Declare it: `Participant(..., state=Model)`.'
            )
        return self.service.state
