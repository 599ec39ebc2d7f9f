"""What a handler is given besides its message."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, overload

from sagabus.errors import DefinitionError
from sagabus.participant.call import Call
from sagabus.participant.original import Original
from sagabus.plan.durations import Duration
from sagabus.plan.nodes import Injected
from sagabus.wire import headers as h
from sagabus.wire.ids import TrackedId
from sagabus.wire.messages import Command, Event, Message, is_service_name
from sagabus.wire.routing import check_key


class Context(Injected):
    """What a handler or local step gets by declaring `ctx: Context`: its message's ids, keyed state and outputs."""

    def __init__(self, call: Call) -> None:
        """Internal: made for each call of a handler."""
        self._call = call

    @property
    def transaction_id(self) -> str:
        """The idempotency key for the outside world. It is the same on every attempt."""
        return self._call.job.id

    @property
    def process_id(self) -> str:
        """The ProcessId of the run that the message belongs to."""
        return self._call.job.process_id

    @property
    def saga(self) -> str | None:
        """The name of the saga whose run sent the command. None for an event, or a command that no saga sent."""
        id = TrackedId.parse(self._call.job.answers_id)
        return id.saga if id else None

    @property
    def key(self) -> str:
        """The routing key. No other handler of this participant is at work on it. A local step has one of its own."""
        return self._call.job.key

    @property
    def attempt(self) -> int:
        """The attempt's number, from 1. It rises after an error, but not after a crash."""
        return self._call.job.attempt

    @property
    def participant(self) -> str:
        """The participant's name."""
        return self._call.runtime.name

    @property
    def handler(self) -> str:
        """The handler's name."""
        return self._call.job.handler.name

    @property
    def headers(self) -> dict[str, str]:
        """The message's user headers."""
        return h.user_headers(self._call.job.envelope.headers)

    @property
    def original(self) -> Original:
        """The transaction that this compensation undoes. Raises `DefinitionError` unless `is_compensation`."""
        if self._call.original is None:
            raise DefinitionError(
                f"{self.handler} read `ctx.original`, but this command undoes nothing. Check `ctx.is_compensation`."
            )
        return self._call.original

    @property
    def is_compensation(self) -> bool:
        """Whether the command undoes a transaction. False for the command of a compensation-only step."""
        return self._call.original is not None

    @property
    def state(self) -> Any:
        """This key's state. Changes are kept only if the handler succeeds, and commit with its answer."""
        return self._call.state().value

    @state.setter
    def state(self, state: Any) -> None:
        self._call.state().replace(state)

    def emit(self, event: Event, *, headers: Mapping[str, str] | None = None) -> None:
        """Publish a further event together with the answer. Nothing is published if the handler raises."""
        self._queue(event, Event, self.process_id, None, headers)

    def send(
        self,
        command: Command[Any],
        *,
        process_id: str | None = None,
        delay: Duration | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """Send a command together with the answer. No tracker follows it, so it is never compensated."""
        self._queue(command, Command, self.process_id if process_id is None else process_id, delay, headers)

    def signal(self, saga: str, process_id: str, event: Event, *, headers: Mapping[str, str] | None = None) -> None:
        """Give one run an event, together with the answer. Nothing is sent if the handler raises."""
        if not is_service_name(saga):
            raise TypeError(f"`ctx.signal` takes a saga's name, a ProcessId and an event. {saga!r} is no name.")
        self._queue(event, Event, process_id, None, headers, str.__str__(saga))

    @overload
    def run[T](self, name: str, function: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]: ...
    @overload
    def run[T](self, name: str, function: Callable[[], T]) -> Coroutine[Any, Any, T]: ...
    def run(self, name: str, function: Callable[[], Any]) -> Any:
        """Call `function` and record its result. On a later attempt it is not called, and the result comes back.

        An `async def` handler awaits it. A `def` handler is given the result itself.
        A crash between the call and its record repeats it, so it still needs the idempotency key.
        """
        if not isinstance(name, str) or not callable(function):
            raise TypeError('`ctx.run` takes a name and then a function, as in `ctx.run("label", lambda: buy(order))`.')
        return self._call.run_block(str.__str__(name), function)  # an enum's member is no key of a JSON object

    def _queue(
        self,
        message: Message,
        kind: type[Message],
        process_id: str,
        delay: Duration | None,
        headers: Mapping[str, str] | None,
        saga: str = "",
    ) -> None:
        if not isinstance(message, kind):
            raise TypeError(
                f"{type(message).__name__} is no {kind.__name__}. `ctx.emit` takes events and `ctx.send` commands."
            )
        self._call.queue(message, check_key(process_id), delay, headers, saga)
