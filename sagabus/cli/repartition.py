"""`sagabus repartition`."""

from typing import Annotated

import typer
import uvloop

from sagabus import repartition as moving
from sagabus.cli.options import Json, with_settings
from sagabus.cli.output import counted, say, say_json, warn
from sagabus.settings import Settings

_DROP_HISTORY = "Allow a smaller count, which deletes the commands and events that every service has read."


@with_settings
def repartition(
    settings: Settings,
    partitions: Annotated[int, typer.Argument(metavar="PARTITIONS", min=1, max=1024, help="The new count.")],
    drop_history: Annotated[bool, typer.Option("--drop-history", help=_DROP_HISTORY)] = False,
    json: Json = False,
) -> None:
    """Move a namespace, with its workers stopped, to another partition count. If interrupted, run it again."""
    moved = uvloop.run(moving.repartition(settings, partitions, drop_history=drop_history, report=warn))
    if json:
        say_json(moved)
    elif moved.services:
        carried = f"{counted(moved.rows, 'row')} and {counted(moved.records, 'unread record')}"
        say(f"Moved {carried} to {counted(partitions, 'partition')}. Start the workers, and restart every client.")
    else:
        say(f'Namespace "{settings.namespace}" already has {counted(partitions, "partition")}.')
