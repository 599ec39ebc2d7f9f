"""`sagabus adopt`."""

import contextlib
from typing import Annotated

import typer

from sagabus.cli.connect import read_meta, require, with_client
from sagabus.cli.options import Json, with_settings
from sagabus.cli.output import say, say_json
from sagabus.client import Client
from sagabus.errors import NotFound
from sagabus.log.topics import channel_of
from sagabus.settings import Settings
from sagabus.worker import pins
from sagabus.worker.fencing import SHARED, transactional_id


@with_settings
def adopt(
    settings: Settings,
    service: Annotated[str, typer.Argument(metavar="SERVICE", help="The one that refuses to start.")],
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="In full, as the refusal names it.")],
    json: Json = False,
) -> None:
    """Let a service use a topic that was deleted and created again, from its beginning.

    For a `state` topic that means an empty table: all input that Kafka still holds is handled a second time.
    """

    async def work(client: Client) -> bool:
        await require(client, service, "meta")
        topics, meta = client.connection.topics, await read_meta(client, service)
        if topic not in (pinned := pins.pinned(meta)):
            raise NotFound(f'"{service}" does not use a topic {topic[:250]!r}. It uses: {", ".join(sorted(pinned))}.')
        await topics.require_foreign([topic])
        if changed := bool(pinned[topic]["id"] != topics.known[topic].id):
            if channel_of(topic) == "state":
                await _fence_all(client, topic)
            await pins.adopt(topics, meta, topic)
        return changed

    changed = with_client(settings, work)
    if json:
        say_json({"service": service, "topic": topic, "adopted": changed})
    elif changed:
        say(f'"{service}" will use {topic} from its beginning. Start it again.')
    else:
        say(f'{topic} is the topic that "{service}" already uses. Nothing was changed.')


async def _fence_all(client: Client, state_topic: str) -> None:
    """The checkpoints that named the owners' writers went with the topic, and an owner may only be frozen."""
    from sagabus.log.kafka.admin import KafkaAdmin  # slow to import, and `--help` loads this module

    with contextlib.closing(KafkaAdmin(client.settings)) as admin:
        for id in await admin.transactional_ids(f"{client.settings.namespace}."):
            # The id of a process with several services names only one of them.
            if id.startswith(transactional_id(state_topic, "")) or id.rpartition(".")[2].startswith(SHARED):
                (await client.connection.log.writer(id)).close()
