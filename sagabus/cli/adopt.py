"""`sagabus adopt`."""

from typing import Annotated

import typer

from sagabus.cli.connect import read_meta, require, with_client
from sagabus.cli.options import Json, with_settings
from sagabus.cli.output import say, say_json
from sagabus.client import Client
from sagabus.errors import NotFound
from sagabus.settings import Settings
from sagabus.worker import pins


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
            await pins.adopt(topics, meta, topic)
        return changed

    changed = with_client(settings, work)
    if json:
        say_json({"service": service, "topic": topic, "adopted": changed})
    elif changed:
        say(f'"{service}" will use {topic} from its beginning. Start it again.')
    else:
        say(f'{topic} is the topic that "{service}" already uses. Nothing was changed.')
