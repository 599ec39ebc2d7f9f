"""Asking what this user may do, without trying: a write that is refused fails the whole of its transaction."""

from collections.abc import Collection
from typing import Any

from sagabus.log.kafka.cluster import Cluster
from sagabus.log.kafka.codes import NOT_ALLOWED
from sagabus.log.kafka.metadata import MetadataRequest

_WRITE = 1 << 4


class _OperationsRequest(MetadataRequest):
    def build(self, request_struct_class: Any) -> Any:
        request = super().build(request_struct_class)
        request.include_topic_operations = True
        return request


async def forbidden(cluster: Cluster, topics: Collection[str]) -> set[str]:
    response = await cluster.directory.ask(_OperationsRequest(topics))
    return {
        name
        for code, name, _, _, _, operations, *_ in response.topics
        if code in NOT_ALLOWED or (not code and not operations & _WRITE)
    }
