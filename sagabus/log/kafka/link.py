"""An open connection to one broker. Requests are answered in the order that they were sent, and each has a deadline."""

import asyncio
import io
import math
import struct
import time
from collections import deque
from typing import Any, Final

from sagabus.log.kafka.packed import Packed, text

_REQUEST_START: Final = struct.Struct(">ihhi")
"""Its length, key, version and number. The client's id completes the header."""
_RESPONSE_START: Final = struct.Struct(">ii")
"""Its length, and the number of its request."""
_LENGTH: Final = 4
_START: Final = 8
_NUMBERS: Final = 0x80000000


class Link:
    """It is an `asyncio.Protocol` without inheriting from one, which a compiled class cannot do."""

    def __init__(self, client_id: str, timeout: float, longest_idle: float) -> None:
        self.versions: dict[int, tuple[int, int]] = {}
        """For each request's key, the lowest and highest version that the broker takes."""
        self.renew_at = math.inf
        self._client_id, self._packed_id = client_id, text(client_id)
        self._timeout, self._longest_idle = timeout, longest_idle
        self._loop = asyncio.get_running_loop()
        self._transport: Any = None
        self._timer: Any = None
        self._number = 0
        self._waiting: deque[tuple[int, float, Any, asyncio.Future[Any]]] = deque()
        """Of each request: its number, when it was sent, itself, and the future of its response."""
        self._used = time.monotonic()
        self._pieces: list[bytes] = []
        self._missing = 0

    def is_usable(self) -> bool:
        """From `renew_at` on, an idle one asks to be replaced."""
        return self._transport is not None and (len(self._waiting) > 0 or time.monotonic() < self.renew_at)

    def send(self, request: Any) -> asyncio.Future[Any]:
        """A `Packed` request, or one of aiokafka's. If the connection fails, the future has an `OSError`."""
        if self._transport is None:
            raise ConnectionAbortedError("It was closed")
        number = self._number = (self._number + 1) % _NUMBERS
        if isinstance(request, Packed):
            size = _START + len(self._packed_id) + len(request.body)
            data = _REQUEST_START.pack(size, request.key, request.version, number) + self._packed_id + request.body
        else:
            request = request.prepare(self.versions)
            data = request.build_request_header(number, self._client_id).encode() + request.encode()
            data = len(data).to_bytes(_LENGTH, "big") + data
        self._transport.write(data)
        future = self._loop.create_future()
        self._used = time.monotonic()
        self._waiting.append((number, self._used, request, future))
        return future

    def close(self) -> None:
        self._fail(ConnectionAbortedError("It was closed"))

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._watch()

    def data_received(self, data: bytes) -> None:
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        while data:
            size = _START
            if len(data) >= _START:
                length, number = _RESPONSE_START.unpack_from(data)
                size = _LENGTH + length
                if size < _START or not self._waiting or number != self._waiting[0][0]:
                    return self._fail(ConnectionError("What came back is not Kafka's answer to the request"))
            if len(data) < size:
                self._pieces, self._missing = [data], size - len(data)
                return
            self._answer(data[:size])
            data = data[size:]

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, error: BaseException | None) -> None:
        self._fail(error if isinstance(error, OSError) else ConnectionResetError("The broker closed it"))

    def pause_writing(self) -> None:
        """Callers wait for each response, which bounds what is buffered."""

    def resume_writing(self) -> None:
        pass

    def _answer(self, frame: bytes) -> None:
        _, _, request, future = self._waiting[0]
        if not future.cancelled():
            try:
                future.set_result(request.read(frame, _START) if isinstance(request, Packed) else _read(request, frame))
            except struct.error, ValueError, IndexError:
                return self._fail(ConnectionError("The broker's answer cannot be read"))
        self._waiting.popleft()

    def _watch(self) -> None:
        """One timer serves every request. It is never set past the deadline that a new one would have."""
        now = time.monotonic()
        due = self._waiting[0][1] + self._timeout if self._waiting else self._used + self._longest_idle
        if now >= due:
            self._fail(TimeoutError())
        else:
            self._timer = self._loop.call_later(min(due - now, self._timeout, self._longest_idle), self._watch)

    def _fail(self, error: OSError) -> None:
        transport, self._transport = self._transport, None
        if transport is None:
            return
        if self._timer is not None:
            self._timer.cancel()
        self._pieces = []
        while self._waiting:
            if not (future := self._waiting.popleft()[3]).done():
                future.set_exception(error)
        transport.close()


def _read(request: Any, frame: bytes) -> Any:
    stream = io.BytesIO(frame)
    stream.seek(_LENGTH)
    request.parse_response_header(stream)
    return request.RESPONSE_TYPE.decode(stream)
