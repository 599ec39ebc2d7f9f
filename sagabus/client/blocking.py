"""The client for code with no event loop. Each method is the async client's, with its signature and its docstring."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, Concatenate, Self

from sagabus.client.client import Client, settings_from
from sagabus.client.portal import Portal, ThreadPortal
from sagabus.client.runs import PATIENCE, Run
from sagabus.client.subscriptions import Received
from sagabus.plan.durations import Duration
from sagabus.settings import Settings
from sagabus.wire.requests import RunSummary


def _of_client[**P, T](
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[BlockingClient, P], T]:
    @functools.wraps(method)
    def blocking(self: BlockingClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        portal = self._portal()
        return portal.wait(method(portal.client, *args, **kwargs))

    return blocking


def _of_run[**P, T](
    method: Callable[Concatenate[Run, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[BlockingRun, P], T]:
    @functools.wraps(method)
    def blocking(self: BlockingRun, /, *args: P.args, **kwargs: P.kwargs) -> T:
        portal = self._client._portal()
        return portal.wait(method(self._run.through(portal.client.connection), *args, **kwargs))

    return blocking


def _giving_run[**P](
    method: Callable[Concatenate[BlockingClient, P], Run],
) -> Callable[Concatenate[BlockingClient, P], BlockingRun]:
    @functools.wraps(method)
    def giving(self: BlockingClient, /, *args: P.args, **kwargs: P.kwargs) -> BlockingRun:
        return BlockingRun(self, method(self, *args, **kwargs))

    return giving


def _giving_runs[**P](
    method: Callable[Concatenate[BlockingClient, P], list[Run]],
) -> Callable[Concatenate[BlockingClient, P], list[BlockingRun]]:
    @functools.wraps(method)
    def giving(self: BlockingClient, /, *args: P.args, **kwargs: P.kwargs) -> list[BlockingRun]:
        return [BlockingRun(self, run) for run in method(self, *args, **kwargs)]

    return giving


class BlockingRun:
    """What `BlockingClient` returns in place of a `Run`. It has the same methods, called without `await`."""

    def __init__(self, client: BlockingClient, run: Run) -> None:
        """Internal: made by `BlockingClient`."""
        self.saga, self.process_id = run.saga, run.process_id
        self._client, self._run = client, run

    def __repr__(self) -> str:
        return repr(self._run)

    result = _of_run(Run.result)
    status = _of_run(Run.status)
    cancel = _of_run(Run.cancel)
    pause = _of_run(Run.pause)
    retry = _of_run(Run.retry)
    resolve = _of_run(Run.resolve)


class BlockingClient:
    """The client for code with no event loop. It has the methods of `Client`, called without `await`.

    Make one, at import time if you like, and share it between threads. It connects anew in a forked child.
    """

    def __init__(self, settings: Settings | None = None, **given: Any) -> None:
        self.settings = settings_from(settings, given)
        # By process id. A child keeps its parent's, since collecting that would close connections that both hold.
        self._portals: dict[int, Portal] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to Kafka. Calls that are still waiting raise `Unavailable`."""
        if portal := self._portals.pop(os.getpid(), None):
            portal.close()

    start = _giving_run(_of_client(Client.start))
    start_many = _giving_runs(_of_client(Client.start_many))
    result = _of_client(Client.result)
    status = _of_client(Client.status)
    cancel = _of_client(Client.cancel)
    pause = _of_client(Client.pause)
    retry = _of_client(Client.retry)
    resolve = _of_client(Client.resolve)
    page = _of_client(Client.page)
    counts = _of_client(Client.counts)
    schedule = _of_client(Client.schedule)
    unschedule = _of_client(Client.unschedule)
    schedules = _of_client(Client.schedules)
    locks = _of_client(Client.locks)
    unmatched = _of_client(Client.unmatched)
    publish = _of_client(Client.publish)
    send = _of_client(Client.send)
    call = _of_client(Client.call)
    signal = _of_client(Client.signal)
    state = _of_client(Client.state)

    def run(self, saga: str, process_id: str) -> BlockingRun:
        """A handle on a run that was started elsewhere."""
        return BlockingRun(self, self._portal().client.run(saga, process_id))

    def runs(self, /, saga: str, timeout: Duration = PATIENCE, **filters: Any) -> Iterator[RunSummary]:
        """As `Client.runs`, for a plain `for` loop."""
        portal = self._portal()
        return _pulled(portal, portal.client.runs(saga, timeout, **filters))

    @contextlib.contextmanager
    def subscribe(
        self, events: Any, *, of: str | Sequence[str] = (), stream: str | None = None, from_start: bool = False
    ) -> Iterator[Iterator[Received]]:
        """As `Client.subscribe`, for a plain `with` and `for`."""
        portal = self._portal()
        subscription = portal.client.subscribe(events, of=of, stream=stream, from_start=from_start)
        received = portal.wait(subscription.__aenter__())
        try:
            yield _pulled(portal, received)
        finally:
            # A portal that has closed has ended its subscriptions.
            if self._portals.get(os.getpid()) is portal:
                portal.wait(subscription.__aexit__(None, None, None))

    def _portal(self) -> Portal:
        if (portal := self._portals.get(os.getpid())) is None:
            made = self._open()
            if (portal := self._portals.setdefault(os.getpid(), made)) is not made:
                made.close()
        return portal

    def _open(self) -> Portal:
        return ThreadPortal(self.settings)


def _pulled[T](portal: Portal, items: AsyncIterator[T]) -> Iterator[T]:
    async def following() -> T | None:
        return await anext(items, None)

    while (item := portal.wait(following())) is not None:
        yield item
