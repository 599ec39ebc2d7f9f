"""Version 10 of Kafka's Metadata request: the first with topic ids, and newer than any that aiokafka has."""

from collections.abc import Collection
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_TEXT = CompactString("utf-8")
_UUID = Schema(("high", Int64), ("low", Int64))
_NODES = CompactArray(Int32)


class _Response(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=())),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("name", _TEXT),
                ("id", _UUID),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", _NODES),
                        ("in_sync", _NODES),
                        ("offline", _NODES),
                        tagged_fields=(),
                    ),
                ),
                ("authorized_operations", Int32),
                tagged_fields=(),
            ),
        ),
        ("authorized_operations", Int32),
        tagged_fields=(),
    )


class _Request(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    RESPONSE_TYPE = _Response
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _UUID), ("name", _TEXT), tagged_fields=())),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        tagged_fields=(),
    )


class MetadataRequest(Request[_Request]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: Collection[str] | None) -> None:
        self._topics: Any = None if topics is None else [((0, 0), name) for name in topics]

    def build(self, request_struct_class: type[_Request]) -> _Request:
        return request_struct_class(self._topics, False, False, False)
