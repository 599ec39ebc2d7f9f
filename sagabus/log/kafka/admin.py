"""The changes to topics that only an operator makes. Each returns once every broker has heard of it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiokafka.protocol.admin import (
    AlterConfigsRequest,
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
)

from sagabus.errors import Refused
from sagabus.log.kafka.cluster import GROUP, Cluster
from sagabus.log.kafka.codes import UNKNOWN_TOPIC, Retriable, check
from sagabus.log.kafka.metadata import MetadataRequest
from sagabus.log.kafka.transactions import transactional_ids
from sagabus.settings import Settings

_TIMEOUT = 60.0
_TIMEOUT_MS = int(900 * _TIMEOUT)
_TOPIC_RESOURCE, _SET_ON_TOPIC = 2, 1
_EXISTS, _INVALID_PARTITIONS, _DELETION_DISABLED = 36, 37, 73


@dataclass(frozen=True)
class Layout:
    """All that it takes to create a topic again."""

    id: str
    partitions: int
    replicas: int
    config: dict[str, str]
    """Only what was set on the topic itself."""


class KafkaAdmin:
    def __init__(self, settings: Settings) -> None:
        self._cluster = Cluster(settings, _TIMEOUT)

    def close(self) -> None:
        self._cluster.close()

    async def members(self, group: str) -> int:
        return await self._cluster.retry(partial(self._members, group))

    async def transactional_ids(self, prefix: str) -> list[str]:
        return await self._cluster.retry(partial(transactional_ids, self._cluster, prefix))

    async def layouts(self, names: Collection[str]) -> dict[str, Layout]:
        """Of those that exist."""
        return await self._cluster.retry(partial(self._layouts, names)) if names else {}

    async def create(self, layouts: Mapping[str, Layout], partitions: int) -> None:
        wanted = [(name, partitions, each.replicas, (), list(each.config.items())) for name, each in layouts.items()]
        request = CreateTopicsRequest(wanted, _TIMEOUT_MS, False)
        await self._change(request, "topic_errors", _EXISTS, layouts, lambda count: count > 0)

    async def grow(self, names: Collection[str], partitions: int) -> None:
        request = CreatePartitionsRequest([(name, (partitions, None)) for name in names], _TIMEOUT_MS, False)
        await self._change(request, "topic_errors", _INVALID_PARTITIONS, names, lambda count: count >= partitions)

    async def delete(self, names: Collection[str]) -> None:
        request = DeleteTopicsRequest(list(names), _TIMEOUT_MS)
        await self._change(request, "topic_error_codes", UNKNOWN_TOPIC, names, lambda count: count == 0)

    async def configure(self, configs: Mapping[str, dict[str, str]]) -> None:
        """Replace all that is set on these topics."""
        if configs:
            await self._cluster.retry(partial(self._configure, configs))
            await self._cluster.retry(partial(self._compare_configs, configs))

    async def _members(self, group: str) -> int:
        self._cluster.forget_routes()
        node = await self._cluster.coordinator(GROUP, group)
        ((code, _, _, _, _, members, *_),) = (await self._cluster.send(node, DescribeGroupsRequest([group]))).groups
        check(code, f'group "{group}"')
        return len(members)

    async def _layouts(self, names: Collection[str]) -> dict[str, Layout]:
        topics = await self._cluster.directory.refresh(names)
        configs = _configs(await self._cluster.directory.ask(_describing(topics))) if topics else {}
        return {name: Layout(each.id, len(each.leaders), each.replicas, configs[name]) for name, each in topics.items()}

    async def _change(
        self, request: Any, field: str, already: int, names: Collection[str], wanted: Callable[[int], bool]
    ) -> None:
        """Until every broker shows a partition count that is `wanted`.

        Only a creation is asked for again meanwhile: ZooKeeper says that a topic exists for as long as its deletion is
        under way.
        """
        accepted = False

        async def attempt() -> None:
            nonlocal accepted
            if not accepted:
                results = getattr(await self._cluster.send_to_controller(request), field)
                for name, code, *_ in results:
                    if code == _DELETION_DISABLED:
                        raise Refused(
                            f"Kafka will not delete topic {name}. Set delete.topic.enable=true on the cluster."
                        )
                    if code != already:
                        check(code, f"changing topic {name}")
                accepted = all(code != _EXISTS for _, code, *_ in results)
            await self._compare_counts(names, wanted)

        if names:
            await self._cluster.retry(attempt)

    async def _compare_counts(self, names: Collection[str], wanted: Callable[[int], bool]) -> None:
        for response in await self._ask_all(MetadataRequest(names)):
            for _, name, _, _, partitions, *_ in response.topics:
                if not wanted(len(partitions)):
                    raise Retriable(f"The change to topic {name} has not reached every broker.")

    async def _configure(self, configs: Mapping[str, dict[str, str]]) -> None:
        request = AlterConfigsRequest([(_TOPIC_RESOURCE, name, list(each.items())) for name, each in configs.items()])
        for code, _, _, name in (await self._cluster.directory.ask(request)).resources:
            check(code, f"the configuration of topic {name}")

    async def _compare_configs(self, configs: Mapping[str, dict[str, str]]) -> None:
        if any(_configs(response) != configs for response in await self._ask_all(_describing(configs))):
            raise Retriable(f"The configuration of {', '.join(configs)} has not reached every broker.")

    async def _ask_all(self, request: Any) -> list[Any]:
        await self._cluster.directory.refresh([])
        return [await self._cluster.send(node, request) for node in list(self._cluster.directory.brokers)]


def _describing(names: Collection[str]) -> Any:
    return DescribeConfigsRequest([(_TOPIC_RESOURCE, name, None) for name in names])


def _configs(response: Any) -> dict[str, dict[str, str]]:
    configs = {}
    for code, _, _, name, entries in response.resources:
        check(code, f"the configuration of topic {name}")
        configs[name] = {option: value for option, value, _, source, *_ in entries if source == _SET_ON_TOPIC}
    return configs
