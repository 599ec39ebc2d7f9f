"""Kafka's ListTransactions request, which aiokafka does not have."""

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactString, Int16, Int32, Int64, Schema

from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import check

_TEXT = CompactString("utf-8")


class _Response(Response):  # type: ignore[misc]
    API_KEY = 66
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("error_code", Int16),
        ("unknown_states", CompactArray(_TEXT)),
        ("transactions", CompactArray(("id", _TEXT), ("producer", Int64), ("state", _TEXT), tagged_fields=())),
        tagged_fields=(),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 66
    API_VERSION = 0
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(("states", CompactArray(_TEXT)), ("producers", CompactArray(Int64)), tagged_fields=())


class _ListTransactions(Request[_Request]):  # type: ignore[misc]
    API_KEY = 66

    def build(self, request_struct_class: type[_Request]) -> _Request:
        return request_struct_class([], [])


async def transactional_ids(cluster: Cluster, prefix: str) -> list[str]:
    """Each broker knows only those that it coordinates."""
    await cluster.directory.refresh([])
    ids = []
    for node in list(cluster.directory.brokers):
        response = await cluster.send(node, _ListTransactions())
        check(response.error_code, "the list of transactional ids")
        ids += [id for id, *_ in response.transactions if id.startswith(prefix)]
    return ids
