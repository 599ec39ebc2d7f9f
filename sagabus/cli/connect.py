"""A client for the length of one command. A mistyped name must never create topics."""

from collections.abc import Awaitable, Callable

import uvloop

from sagabus.client import Client
from sagabus.client.search import deployed_sagas
from sagabus.errors import NotFound
from sagabus.log.meta import Meta
from sagabus.settings import Settings
from sagabus.tracker.deploys import locks_in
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


async def require_saga(client: Client, saga: str) -> Meta:
    # By its `meta` topic, which is the one that starters and operators may both read.
    if not (meta := await read_meta(client, saga)).of_kind("plan"):
        raise _missing(client, "saga", saga)
    return meta


async def require_lock(client: Client, lock: str) -> None:
    # Only the sagas' plans tell a lock from another service, which would keep the question as a dead letter.
    metas = [await read_meta(client, saga) for saga in await deployed_sagas(client)]
    if lock not in (known := locks_in(fact for meta in metas for fact in meta.of_kind("plan"))):
        raise NotFound(
            f'No saga in namespace "{client.settings.namespace}" takes a lock {lock[:100]!r}. '
            f"They take: {', '.join(sorted(known)) or 'none'}. Check the name and --namespace."
        )
    await require(client, lock, "queries")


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
