"""The builder that users write a participant with."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypedDict, Unpack, overload

from pydantic import BaseModel

from sagabus.participant.inbox import Inbox
from sagabus.participant.limits import Limit
from sagabus.plan.durations import Duration
from sagabus.plan.retry import Retry
from sagabus.wire.headers import Propagate


class HandleOptions(TypedDict, total=False):
    atomic: bool
    """All its effects are in `ctx.state` or the SQL inbox's transaction, so it either answered or did nothing."""
    retry: Retry
    """For messages that no tracker drives. Default: the participant's."""
    middleware: Sequence[Callable[..., Any]]
    limit: Limit
    """A call that would exceed it waits. That spends no retry, but a step's `timeout` still counts."""


class OnOptions(HandleOptions, total=False):
    of: str | Sequence[str]
    """The sagas or participants whose built-in events, such as `Completed`, are meant."""
    key: str
    """A field of the event to order by, and to keep state under, instead of the ProcessId."""


class Participant:
    """A named set of handlers. Nothing is checked until it is run, and then every problem is reported at once.

    Args:
        state: A model, with a default for every field, that is kept for each routing key as `ctx.state`.
        inbox: A `sagabus.sql.SqlInbox`, whose transaction handlers then ask for by type, or a
            `sagabus.django.DjangoInbox`.
        retry: For messages that no tracker drives. Default: six retries in about half a minute.
        retention: How long answers are kept. Too low turns late duplicates into unknown outcomes; too high costs disk.
        concurrency: The most handlers at work on one partition. Too low wastes time spent waiting; too high can
            swamp whatever they call.
        propagate: The headers that go on from a message to what its handler sends: a list of names, or "all".
        middleware: Each is `async (message, ctx, call_next)`, and runs around every handler, the first outermost.
            Further parameters are given resources, as a handler's are.
    """

    def __init__(
        self,
        name: str,
        *,
        state: type[BaseModel] | None = None,
        inbox: Inbox | None = None,
        retry: Retry | None = None,
        retention: Duration = timedelta(days=7),
        concurrency: int = 1000,
        propagate: Propagate = (),
        middleware: Sequence[Callable[..., Any]] = (),
    ) -> None:
        self.name, self.state, self.retry, self.retention = name, state, retry, retention
        self.concurrency, self.propagate, self.middleware = concurrency, propagate, list(middleware)
        self.inbox = inbox
        self.declared: list[tuple[Callable[..., Any], bool, dict[str, Any]]] = []
        """Each handler's function, whether it takes commands, and its options."""
        self.lifespans: list[Callable[[], Any]] = []
        self.lifespans_of: dict[Callable[..., Any], Sequence[Callable[[], Any]]] = {}
        """Of the handlers that see only some: each version of a saga has its own."""

    def __repr__(self) -> str:
        return f'Participant "{self.name}"'

    @overload
    def handle[F: Callable[..., Any]](self, function: F, /, **options: Unpack[HandleOptions]) -> F: ...
    @overload
    def handle[F: Callable[..., Any]](self, /, **options: Unpack[HandleOptions]) -> Callable[[F], F]: ...
    def handle(self, function: Any = None, /, **options: Any) -> Any:
        """Answer the commands that the function's first parameter names. A `def` function runs in a thread."""
        return self._declare(function, True, options)

    @overload
    def on[F: Callable[..., Any]](self, function: F, /, **options: Unpack[OnOptions]) -> F: ...
    @overload
    def on[F: Callable[..., Any]](self, /, **options: Unpack[OnOptions]) -> Callable[[F], F]: ...
    def on(self, function: Any = None, /, **options: Any) -> Any:
        """React to the events that the function's first parameter names. What it returns is published."""
        return self._declare(function, False, options)

    def lifespan[F: Callable[..., Any]](self, function: F) -> F:
        """An async generator that yields a resource, or a tuple of them, which handlers then ask for by type."""
        self.lifespans.append(function)
        return function

    def _declare(self, function: Any, commands: bool, options: dict[str, Any]) -> Any:
        if function is None:
            return lambda function: self._declare(function, commands, options)
        self.declared.append((function, commands, options))
        return function
