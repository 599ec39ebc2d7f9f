"""Making a package's load, and telling how it went."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from sagabus.cli.dev.package import Package
from sagabus.cli.output import counted, say, say_json, say_table, warn
from sagabus.cli.views import say_run
from sagabus.client import Client
from sagabus.errors import SagabusError, Unavailable
from sagabus.wire.messages import Message
from sagabus.wire.requests import Outcome, RunStatus

# Enough to fill batches; few enough that no step's timeout is spent in a queue.
_IN_FLIGHT = 1000
_STALL = 120
_CANDIDATES = 12


async def run_load(client: Client, package: Package, count: int, json: bool) -> None:
    starts, began = package.starts(count), time.monotonic()
    saga_by_class = {cls: package.saga_of(start) for cls, start in {type(s): s for s in starts.values()}.items()}
    sagas = {id: saga_by_class[type(start)] for id, start in starts.items()}
    outcomes = await _drive(client, starts, sagas)
    seconds = time.monotonic() - began
    counts = {
        saga: Counter[str](outcomes[id].status for id in starts if sagas[id] == saga)
        for saga in sorted({*sagas.values()})
    }
    example = await _compensated_run(client, sagas, outcomes)
    if not json:
        _say_summary(counts, seconds, example)
    verdict = _check(package, starts, outcomes)
    if json:
        say_json({"runs": counts, "seconds": seconds, "check": verdict, "compensated_run": example})
    elif verdict:
        say(verdict)


async def _drive(client: Client, starts: Mapping[str, Message], sagas: dict[str, str]) -> dict[str, Outcome]:
    outcomes, tally, waiting = dict[str, Outcome](), Counter[str](), iter(starts.items())

    async def work() -> None:
        for id, start in waiting:
            run = await client.start(start, id, saga=sagas[id])
            outcomes[id] = await run.result()
            tally[outcomes[id].status] += 1

    tasks = [asyncio.create_task(each) for each in (_follow(tally, len(starts)), *(work() for _ in range(_IN_FLIGHT)))]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return outcomes


async def _follow(tally: Counter[str], total: int) -> None:
    """A bar on a terminal, and elsewhere a line each second. Raises if runs have stopped ending."""
    console, columns = Console(stderr=True), (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    ended, moved, said = 0, time.monotonic(), 0.0
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task("", total=total)
        while ended < total:
            await asyncio.sleep(0.1)
            now = time.monotonic()
            if tally.total() > ended:
                ended, moved = tally.total(), now
                progress.update(bar, completed=ended, description=_listed(tally))
                if not console.is_terminal and (now > said + 1 or ended == total):
                    said = now
                    warn(f"{ended:,} of {total:,} runs have ended: {_listed(tally)}")
            elif now > moved + _STALL:
                raise Unavailable(
                    f"No run has ended for {_STALL} s, and {total - ended:,} are left: they are stuck, or wait for "
                    "something. Run without --load, send one, and look at it with `sagabus show`."
                )


async def _compensated_run(client: Client, sagas: dict[str, str], outcomes: dict[str, Outcome]) -> RunStatus | None:
    """Of the first few, the one with the most to show."""
    ids = [id for id in sagas if outcomes[id].status == "compensated"][:_CANDIDATES]
    runs = await asyncio.gather(*(client.status(sagas[id], id) for id in ids))
    return max(runs, key=lambda run: len(run.timeline), default=None)


def _check(package: Package, starts: Mapping[str, Message], outcomes: dict[str, Outcome]) -> str | None:
    check = getattr(package.load, "check", None)
    try:
        return str(check(starts, outcomes) or "The load's check passed.") if check else None
    except AssertionError as error:
        raise SagabusError(f"The load's check failed. {error}") from None


def _say_summary(counts: Mapping[str, Counter[str]], seconds: float, example: RunStatus | None) -> None:
    if example:
        say()
        say_run(example)
    say()
    say(f"{counted(sum(each.total() for each in counts.values()), 'run')} ended in {seconds:.1f} s.")
    say_table((f"  {saga}", _listed(statuses)) for saga, statuses in counts.items())


def _listed(statuses: Counter[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
