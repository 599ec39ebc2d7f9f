"""`sagabus locks` and `unmatched`."""

from functools import partial
from typing import Annotated

import typer

from sagabus.cli.connect import with_client
from sagabus.cli.options import SagaName, with_group, with_settings
from sagabus.cli.output import moment
from sagabus.cli.pages import Paging, View, say_rows
from sagabus.cli.views import one_line
from sagabus.settings import Settings
from sagabus.wire.claims import ListRows, LockedKey, UnmatchedEvent

_KEYS = View(
    ListRows(kind="locks"),
    LockedKey,
    "held keys",
    {
        "KEY": lambda each: each.key,
        "SAGA": lambda each: each.saga,
        "HOLDER": lambda each: each.process_id,
        "SINCE": lambda each: moment(each.since),
        "WAITING": lambda each: each.waiting,
    },
)
_EVENTS = View(
    ListRows(kind="unmatched"),
    UnmatchedEvent,
    "unmatched events",
    {
        "VALUE": lambda each: each.value,
        "FIELD": lambda each: each.field,
        "TYPE": lambda each: each.payload.type,
        "SINCE": lambda each: moment(each.since),
        "EXPIRES": lambda each: moment(each.expires),
        "EVENT": lambda each: one_line(each.payload.text),
    },
)


@with_settings
@with_group("paging", Paging)
def locks(
    settings: Settings, paging: Paging, lock: Annotated[str, typer.Argument(metavar="LOCK", help="The lock's name.")]
) -> None:
    """List the keys of a lock that are held, each with its holder and the number of runs that wait for it."""
    with_client(settings, partial(say_rows, lock, _KEYS, paging))


@with_settings
@with_group("paging", Paging)
def unmatched(settings: Settings, paging: Paging, saga: SagaName) -> None:
    """List the events that a saga holds because no run has claimed their value."""
    with_client(settings, partial(say_rows, saga, _EVENTS, paging))
