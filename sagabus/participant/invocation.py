"""Calling a handler through its middleware, and taking what it returns as the call's answer."""

from functools import partial
from typing import Any

from sagabus.participant.call import Call
from sagabus.participant.context import Context
from sagabus.participant.threads import in_thread
from sagabus.plan.deferred import finished
from sagabus.wire.builtin import Done, Fail, Failed, clip, kinds_of, text_of
from sagabus.wire.codec import encode
from sagabus.wire.messages import Event, Failure, Message, spec_of


async def invoke(call: Call, resources: dict[str, Any]) -> None:
    """Raises whatever makes the outcome unknown."""
    handler = call.job.handler
    arguments = {handler.message_param: call.job.message, **resources}
    if handler.context_param:
        arguments[handler.context_param] = Context(call)
    if handler.original_param:
        arguments[handler.original_param] = call.original_answer()
    returned: Any
    try:
        if (call.original or handler.needs_original) and call.has_nothing_to_undo():
            returned = Done()
        elif handler.middleware:
            returned = await _Chain(call, arguments).run()
        else:
            if call.job.permit:
                call.job.permit.begin()
            returned = await (handler.function(**arguments) if handler.is_async else _in_thread(call, arguments))
            if type(returned) not in handler.returns:
                returned = await finished(returned, handler.name)
    except Fail as fail:
        call.outgoing.clear()
        returned = Failed(reason=clip(text_of(fail)), kinds=kinds_of(fail), answers=handler.answer_types())
    if call.blocks:
        call.blocks.check_awaited()
    _accept(call, returned)


async def _in_thread(call: Call, arguments: dict[str, Any]) -> Any:
    return await in_thread(call.thread or call.runtime.threads, partial(call.job.handler.function, **arguments))


class _Chain:
    def __init__(self, call: Call, arguments: dict[str, Any]) -> None:
        self._call, self._handler, self._arguments = call, call.job.handler, arguments
        self._handled: Any = None
        self._is_unawaited = False

    async def run(self) -> Any:
        """A slip in a middleware must not pass for a success that declares no answer."""
        returned, name = await self._through(0), self._handler.name
        is_dropped = isinstance(self._handled, Failure) and self._handler.takes_commands
        if returned is None and (self._is_unawaited or is_dropped):
            slip = f"did not await {name}" if self._is_unawaited else f"dropped the failure that {name} returned"
            raise TypeError(f"A middleware {slip}. End it with `return await call_next()`.")
        return returned

    async def _through(self, depth: int) -> Any:
        call, handler, arguments, self._is_unawaited = self._call, self._handler, self._arguments, False
        if depth < len(handler.middleware):
            middleware, resources = handler.middleware[depth], handler.middleware_resources[depth]
            returned = middleware(call.job.message, Context(call), partial(self._next, depth + 1), **resources)
            return await finished(returned, handler.name)
        if call.job.permit:
            call.job.permit.begin()
        returned = handler.function(**arguments) if handler.is_async else await _in_thread(call, arguments)
        self._handled = await finished(returned, handler.name)
        return self._handled

    def _next(self, depth: int) -> Any:
        self._is_unawaited = True
        return self._through(depth)


def _accept(call: Call, returned: Any) -> None:
    handler, message = call.job.handler, call.job.message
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
            call.queue(each, call.job.process_id, None, None)
        returned = None
    if returned is not None:
        spec = spec_of(type(returned))
        call.answer_type, call.answer_text = spec.type, encode(returned).decode()
        if spec.is_failure:
            call.verdict = "failure"
    if call.keyed_state is not None and call.verdict == "success":
        call.new_state = call.keyed_state.changed()
