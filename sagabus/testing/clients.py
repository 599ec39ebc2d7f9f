"""A sandbox's clients. An application under test may call them from any thread and any event loop."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Protocol

from sagabus.client import BlockingClient, Client, Received, Run
from sagabus.client.portal import Portal
from sagabus.client.watch import Watch
from sagabus.log.base import Log
from sagabus.settings import Settings


class Clock(Protocol):
    def wait[T](self, call: Awaitable[T]) -> T:
        """Await the call on the sandbox's loop."""

    def is_inside(self) -> bool:
        """Whether the caller runs on that loop."""


async def _on(clock: Clock, call: Awaitable[Any]) -> Any:
    # It blocks the caller's loop, but only for as long as the sandbox has work to do: waiting takes no real time.
    return await call if clock.is_inside() else clock.wait(call)


def _with_calls_on_the_clock[T](cls: type[T]) -> type[T]:
    """Whole calls, not single requests, so that their timeouts are in virtual time too."""

    def moved(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @functools.wraps(method)
        async def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return await _on(self._clock, method(self, *args, **kwargs))

        return call

    for name, method in inspect.getmembers(cls, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            setattr(cls, name, moved(method))
    return cls


@_with_calls_on_the_clock
class _Run(Run):
    def __init__(self, watch: Watch, clock: Clock) -> None:
        super().__init__(watch)
        self._clock = clock


@_with_calls_on_the_clock
class SandboxClient(Client):
    def __init__(self, settings: Settings, log: Log, clock: Clock) -> None:
        super().__init__(settings, log=log)
        self._clock = clock

    @contextlib.asynccontextmanager
    async def subscribe(self, events: Any, **options: Any) -> AsyncIterator[AsyncIterator[Received]]:
        subscription = super().subscribe(events, **options)
        arriving = await _on(self._clock, subscription.__aenter__())

        async def received() -> AsyncIterator[Received]:
            while each := await _on(self._clock, anext(arriving, None)):
                yield each

        try:
            yield received()
        finally:
            await _on(self._clock, subscription.__aexit__(None, None, None))

    def _handle_on(self, watch: Watch) -> Run:
        return _Run(watch, self._clock)


@dataclass
class _Portal(Portal):
    client: Client
    clock: Clock

    def wait[T](self, call: Coroutine[Any, Any, T]) -> T:
        return self.clock.wait(call)

    def close(self) -> None:
        """The sandbox does."""


class BlockingSandboxClient(BlockingClient):
    def __init__(self, client: Client, clock: Clock) -> None:
        super().__init__(client.settings)
        self._shared = _Portal(client, clock)

    def _open(self) -> Portal:
        return self._shared
