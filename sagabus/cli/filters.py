"""Choosing runs by their status, step, version, age and indexed values."""

import time
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from sagabus.cli.options import seconds_in
from sagabus.client import Client
from sagabus.errors import BadInput
from sagabus.wire.requests import RunSummary, Status

# In the order in which a run has them, so that one which moves on between two lists is still found.
_LIVE = "scheduled", "running", "compensating", "stuck"


@dataclass
class Filter:
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only runs with this status.")] = None
    step: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs that are at this step.")] = None
    version: Annotated[str | None, typer.Option(metavar="X.Y[.Z]", help="Only runs of this version or line.")] = None
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Such as 90s, 15m, 2h or 7d.")] = None
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only ProcessIds that begin so.")] = None
    overdue: Annotated[bool, typer.Option("--overdue", help="Only runs with an overdue step.")] = False
    failing: Annotated[bool, typer.Option("--failing", help="Only runs that keep retrying.")] = False
    paused: Annotated[bool, typer.Option("--paused", help="Only runs that are paused.")] = False
    where: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Only runs with this indexed value. Repeatable.")
    ] = None

    def __post_init__(self) -> None:
        # An unset shell variable must not widen a repair to every run.
        if empty := [name for name, value in vars(self).items() if value == ""]:
            raise BadInput(f"--{empty[0].replace('_', '-')} is empty. Give it a value, or leave it out.")
        given = {
            "status": self.status,
            "step": self.step,
            "version": self.version,
            "started_before": self.older_than and _time_before(self.older_than),
            "prefix": self.prefix,
            "overdue": self.overdue,
            "failing": self.failing,
            "paused": self.paused,
            "where": _values(self.where or []),
        }
        self.fields: dict[str, Any] = {name: value for name, value in given.items() if value}
        """Those of `ListRuns` that it sets."""


async def live_runs(client: Client, saga: str, timeout: float, **fields: Any) -> list[RunSummary]:
    """Runs that have not ended, unless the fields name a status. Asking by status passes over the ended unread."""
    found = {
        run.process_id: run
        for status in ([fields["status"]] if "status" in fields else _LIVE)
        async for run in client.runs(saga, timeout, **{**fields, "status": status})
    }
    return [found[process_id] for process_id in sorted(found)]


def _values(pairs: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        field, _, value = (part.strip() for part in pair.partition("="))
        if not field or not value:
            raise BadInput(f"--where {pair[:100]!r} lacks a field or a value. Write it as customer_id=c7.")
        if values.setdefault(field, value) != value:
            raise BadInput(f"--where gives {field[:100]!r} two values, and no run has both. Ask for one at a time.")
    return values


def _time_before(age: str) -> int:
    return max(1, round(1000 * (time.time() - seconds_in(age, "--older-than", "an age"))))
