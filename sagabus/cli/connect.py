"""A client for the length of one command. A mistyped name must never create topics."""

from collections.abc import Awaitable, Callable

import uvloop

from sagabus.client import Client
from sagabus.errors import NotFound
from sagabus.log.meta import Meta
from sagabus.settings import Settings
from sagabus.wire.messages import NAME
from sagabus.wire.routing import Channel


def with_client[T](settings: Settings, work: Callable[[Client], Awaitable[T]]) -> T:
    async def main() -> T:
        async with Client(settings) as client:
            return await work(client)

    return uvloop.run(main())


async def exists(client: Client, service: str, channel: Channel) -> bool:
    topics = client.connection.topics
    return bool(NAME.fullmatch(service) and await topics.log.describe([topics.name(service, channel)]))


async def require(client: Client, service: str, channel: Channel) -> None:
    if not await exists(client, service, channel):
        raise _missing(client, "service", service)


async def require_saga(client: Client, saga: str) -> None:
    # By its `meta` topic, which is the one that starters and operators may both read.
    if not (await read_meta(client, saga)).of_kind("plan"):
        raise _missing(client, "saga", saga)


async def read_meta(client: Client, service: str) -> Meta:
    """Empty for a service that has never run."""
    meta = Meta(client.connection.topics, service)
    if await exists(client, service, "meta"):
        await meta.read()
    return meta


def _missing(client: Client, noun: str, name: str) -> NotFound:
    return NotFound(
        f'There is no {noun} {name[:100]!r} in namespace "{client.settings.namespace}". '
        "Check the name and --namespace, or start it first with `sagabus run`."
    )
