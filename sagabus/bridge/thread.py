"""A thread for plain mappings. Unlike a pool's, it does not keep the process from ending while a mapping hangs."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from sagabus.participant.threads import settle


class DaemonThread(Executor):
    """It starts at the first call, and anew at the first call after a `shutdown`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._work: SimpleQueue[Callable[[], None] | None] | None = None

    def submit[T](self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if self._work is None:
            self._work = SimpleQueue()
            threading.Thread(target=_serve, args=(self._work,), name=self._name, daemon=True).start()
        future = Future[T]()
        self._work.put(partial(settle, future, partial(function, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """It never waits."""
        if self._work:
            self._work.put(None)
        self._work = None


def _serve(work: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := work.get():
        job()
