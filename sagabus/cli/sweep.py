"""`sagabus sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from sagabus.blobs.blobs import Blobs
from sagabus.cli.connect import with_client
from sagabus.cli.options import DryRun, Json, Yes, confirm, seconds_in, with_settings
from sagabus.cli.output import counted, say, say_json
from sagabus.errors import BadInput, NotFound
from sagabus.settings import Settings

_DAY = 86400


@with_settings
def sweep(
    settings: Settings,
    store: Annotated[str, typer.Argument(metavar="STORE", help="A folder, or a URL such as s3://bucket/prefix.")],
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Keep what was put more lately.")] = "7d",
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Delete the blobs that nothing in the namespace refers to any more."""
    if "://" not in store and not Path(store).expanduser().is_dir():
        raise NotFound(f"There is no folder {store!r}. Give the folder or URL that `Blobs` is given.")
    if (age := seconds_in(older_than, "--older-than", "an age")) < _DAY:
        raise BadInput("--older-than is under a day, and files are dated only by their day. Give 1d or more.")
    blobs = Blobs(store)
    confirm(f'Delete the blobs that namespace "{settings.namespace}" does not refer to?', yes or dry_run)
    swept = with_client(settings, lambda client: blobs.sweep(client, older_than=age, dry_run=dry_run))
    if json:
        say_json(swept._asdict())
    else:
        did = f"{'Would delete' if dry_run else 'Deleted'} {counted(swept.deleted, 'file')} ({swept.bytes:,} bytes)"
        say(f"{did}. Old and still needed: {swept.kept:,}.")
