"""TCP proxies on loopback, one before each broker, that know just enough of Kafka's framing to spot a request."""

import asyncio
import contextlib
from collections import defaultdict
from functools import partial
from typing import Literal

from sagabus.broker import HOST

Trap = Literal["lose-reply", "deliver-late"]

_FETCH, _END_TXN = (1).to_bytes(2, "big"), (26).to_bytes(2, "big")
_LATE_BY = 2
_BUFFER = 1024 * 1024


class Proxy:
    def __init__(self) -> None:
        self.fetchers: defaultdict[int, set[int]] = defaultdict(set)
        """For each broker, the ports from which it has been sent a fetch."""
        self._servers: list[asyncio.Server] = []
        self._clients: set[asyncio.StreamWriter] = set()
        self._trap: tuple[Trap, asyncio.Future[None]] | None = None

    async def listen(self, node: int, port: int, broker_port: int) -> None:
        serve = partial(self._serve, node, broker_port)
        self._servers.append(await asyncio.start_server(serve, HOST, port, limit=_BUFFER))

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self.cut()

    def cut(self) -> int:
        """Reset every connection, and return how many there were."""
        for client in self._clients:
            client.transport.abort()
        return len(self._clients)

    async def spoil_a_commit(self, trap: Trap) -> None:
        """Returns once the broker has answered a commit whose sender was cut off, and so will never know."""
        self._trap = trap, asyncio.get_running_loop().create_future()
        try:
            await self._trap[1]
        finally:
            self._trap = None

    async def _serve(
        self, node: int, broker_port: int, requests: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, asyncio.IncompleteReadError):
            stack.callback(client.close)
            replies, broker = await asyncio.open_connection(HOST, broker_port, limit=_BUFFER)
            stack.callback(broker.close)
            self._clients.add(client)
            stack.callback(self._clients.discard, client)
            relay = asyncio.create_task(_relay(replies, client))
            stack.callback(relay.cancel)
            _, port = client.get_extra_info("peername") or ("", 0)
            while True:
                size = await requests.readexactly(4)
                request = size + await requests.readexactly(int.from_bytes(size, "big"))
                if self._trap and request[4:6] == _END_TXN:
                    break
                if request[4:6] == _FETCH:
                    self.fetchers[node].add(port)
                broker.write(request)
                await broker.drain()
            (trap, sprung), self._trap = self._trap, None
            relay.cancel()
            if trap == "deliver-late":
                client.transport.abort()
                await asyncio.sleep(_LATE_BY)
            await asyncio.wait([relay])
            broker.write(request)
            await replies.readexactly(4)
            if not sprung.done():
                sprung.set_result(None)


async def _relay(replies: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while (data := await replies.read(_BUFFER)) and not client.is_closing():
            client.write(data)
            await client.drain()
    client.close()
