"""Setting a client's quota with Kafka's AlterClientQuotas request, which aiokafka does not have."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiokafka.conn import create_conn
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Float64, Int16, Int32, Schema, String

_TEXT = String("utf-8")
_ENTITY = ("entity", Array(("type", _TEXT), ("name", _TEXT)))


class _Response(Response):  # type: ignore[misc]
    API_KEY = 49
    API_VERSION = 0
    SCHEMA = Schema(("throttle_time_ms", Int32), ("entries", Array(("code", Int16), ("message", _TEXT), _ENTITY)))


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 49
    API_VERSION = 0
    RESPONSE_TYPE = _Response
    _CHANGES = ("changes", Array(("key", _TEXT), ("value", Float64), ("remove", Boolean)))
    SCHEMA = Schema(("entries", Array(_ENTITY, _CHANGES)), ("validate_only", Boolean))


class _AlterClientQuotas(Request[_Request]):  # type: ignore[misc]
    API_KEY = 49

    def __init__(self, entries: Any) -> None:
        self._entries = entries

    def build(self, request_struct_class: type[_Request]) -> _Request:
        return request_struct_class(self._entries, False)


@contextlib.asynccontextmanager
async def quota(address: str, client_id: str, **limits: float) -> AsyncIterator[None]:
    """Such as `producer_byte_rate=1000`. The brokers apply it a moment later."""
    await _alter(address, client_id, limits, remove=False)
    try:
        yield
    finally:
        await _alter(address, client_id, limits, remove=True)


async def _alter(address: str, client_id: str, limits: Mapping[str, float], remove: bool) -> None:
    host, port = address.split(",")[0].split(":")
    entry = [("client-id", client_id)], [(key, value, remove) for key, value in limits.items()]
    with contextlib.closing(await create_conn(host, int(port))) as connection:
        ((code, message, _),) = (await connection.send(_AlterClientQuotas([entry]))).entries
    if code:
        raise RuntimeError(f"Kafka did not change the quota of {client_id}: {message} (code {code})")
