"""Proxies in front of a cluster's controllers. A node that they cut off still reaches clients and the other brokers."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from functools import partial

from sagabus.broker import HOST

_CLIENT_ID_AT = 12


class Switchboard:
    """It runs on a thread of its own, so that a test which blocks does not cut off every node."""

    def __init__(self, ports: Mapping[int, tuple[int, int]]) -> None:
        self.ports = ports
        """For each controller, the port that the others know, and the one on which it listens."""
        self._cut: int | None = None
        self._thread: threading.Thread | None = None
        self._closing: Future[None] = Future()

    def open(self) -> None:
        if self._thread is None:
            self._closing = Future()
            self._thread = threading.Thread(target=asyncio.run, args=(self._listen(),), daemon=True)
            self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._closing.set_result(None)
            self._thread.join()
            self._thread = None

    @contextlib.contextmanager
    def cutting_off(self, node: int) -> Iterator[None]:
        self._cut = node
        try:
            yield
        finally:
            self._cut = None

    async def _listen(self) -> None:
        with contextlib.ExitStack() as stack:
            for node, (front, _) in self.ports.items():
                stack.callback((await asyncio.start_server(partial(self._serve, node), HOST, front)).close)
            await asyncio.wrap_future(self._closing)

    async def _serve(self, node: int, requests: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
        with contextlib.closing(caller), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            # A node's client id is its number, or ends in it.
            head = await requests.readexactly(_CLIENT_ID_AT + 2)
            client_id = await requests.readexactly(max(0, int.from_bytes(head[_CLIENT_ID_AT:], "big", signed=True)))
            ends = {str(node), client_id.decode().rpartition("-")[2]}
            replies, controller = await asyncio.open_connection(HOST, self.ports[node][1])
            controller.write(b"" if str(self._cut) in ends else head + client_id)
            await asyncio.gather(self._relay(requests, controller, ends), self._relay(replies, caller, ends))

    async def _relay(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, ends: set[str]) -> None:
        with contextlib.closing(sink), contextlib.suppress(OSError):
            while str(self._cut) not in ends and (data := await source.read(65536)) and str(self._cut) not in ends:
                sink.write(data)
                await sink.drain()
