"""One repair for many runs."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from sagabus.client.client import Client
from sagabus.client.runs import PATIENCE
from sagabus.errors import BadInput, NotFound, Refused, Unavailable
from sagabus.wire.requests import Repair

# Enough to fill a tracker's batches; few enough that each reply comes well within its timeout.
_AT_ONCE = 500


@dataclass
class Report:
    """Every run that was given is in exactly one of these."""

    repaired: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """With the reason. Nothing was changed."""
    unanswered: dict[str, str] = field(default_factory=dict)
    """With the error. The request may yet be carried out."""
    unsent: list[str] = field(default_factory=list)
    """Left alone, because a tracker had gone silent."""


async def repair_all(
    client: Client, saga: str, process_ids: Iterable[str], repair: Repair, timeout: float = PATIENCE
) -> Report:
    """One run's refusal stops no other. A silence does: requests are kept, and would all land long afterwards."""
    report, waiting = Report(), iter(dict.fromkeys(process_ids))

    async def work() -> None:
        while not report.unanswered and (process_id := next(waiting, None)) is not None:
            try:
                await client.run(saga, process_id).repair(repair, timeout)
            except (Refused, NotFound, BadInput) as refusal:
                report.refused[process_id] = str(refusal)
            except Unavailable as silence:
                report.unanswered[process_id] = str(silence)
            else:
                report.repaired.append(process_id)

    async with asyncio.TaskGroup() as workers:
        for _ in range(_AT_ONCE):
            workers.create_task(work())
    report.unsent = list(waiting)
    return report
