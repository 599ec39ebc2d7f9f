"""An async client on a thread of its own, which any other thread can call."""

import asyncio
import concurrent.futures
import selectors
import threading
from collections.abc import Coroutine
from typing import Any, Protocol

from sagabus.client.client import Client
from sagabus.errors import Unavailable
from sagabus.settings import Settings

_CLOSED = "The client was closed before the call returned."


class Portal(Protocol):
    """How code with no event loop calls an async client."""

    client: Client

    def wait[T](self, call: Coroutine[Any, Any, T]) -> T: ...

    def close(self) -> None: ...


class ThreadPortal(Portal):
    def __init__(self, settings: Settings) -> None:
        self.client = Client(settings)
        # A forked child would share an epoll set with its parent, and could take the parent's sockets out of it.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._lock, self._closed = threading.Lock(), False
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="sagabus-client", daemon=True)
        self._thread.start()

    def wait[T](self, call: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._closed:
                call.close()
                raise Unavailable(_CLOSED)
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise Unavailable(_CLOSED) from None
        finally:
            future.cancel()  # after Ctrl-C

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self.client.close())
