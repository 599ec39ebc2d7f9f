"""One repair for many runs."""

import asyncio
from collections.abc import Iterable, Mapping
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
    """Left alone, with the reason: it had moved on, it is paused, or the repair does not apply to it."""
    unanswered: dict[str, str] = field(default_factory=dict)
    """With the error. The request may yet be carried out."""
    unsent: list[str] = field(default_factory=list)
    """Left alone, because a tracker had gone silent."""


def for_many(repair: Repair, include_paused: bool) -> Repair:
    """The repair as each of many runs gets it. Raises `BadInput` if it can only be meant for one."""
    if repair.action == "resolve" and not repair.step:
        raise BadInput(
            "Runs that pass one filter may be at different steps, so resolving many needs a step. "
            "Name it with --step, or as `step` in a request."
        )
    if repair.seen is not None:
        raise BadInput(
            "--seen, like `seen` inside `repair`, is one run's revision. Name that run alone. For many, the command "
            "line finds the revisions itself, and a request gives them as `seen` beside `ids`."
        )
    return repair if include_paused or repair.action == "pause" else repair.model_copy(update={"skip_paused": True})


async def repair_all(
    client: Client,
    saga: str,
    process_ids: Iterable[str],
    repair: Repair,
    timeout: float = PATIENCE,
    *,
    seen: Mapping[str, str] | None = None,
    include_paused: bool = False,
) -> Report:
    """One run's refusal stops no other. A silence does: requests are kept, and would all land long afterwards.

    `seen` holds each run's revision as the operator was shown it. A run that has moved on since is left alone, and so
    is one that is paused, unless `include_paused`.
    """
    repair, ids = for_many(repair, include_paused), dict.fromkeys(process_ids)
    if seen is not None and (unseen := [process_id for process_id in ids if not seen.get(process_id)]):
        raise BadInput(
            f"No revision is given for run {unseen[0][:100]!r}, so nothing was sent. Give each run's `revision` in "
            "`seen`. A tracker that lists none must be upgraded first."
        )
    report, waiting = Report(), iter(ids)

    async def work() -> None:
        while not report.unanswered and (process_id := next(waiting, None)) is not None:
            pinned = repair if seen is None else repair.model_copy(update={"seen": seen[process_id]})
            try:
                await client.run(saga, process_id).repair(pinned, timeout)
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
