"""Starting runs later, by a delay or a schedule, and the judge's rules on when they begin."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

import orjson

from sagabus.client import Client
from sagabus.errors import NotFound, Refused, Unavailable
from sagabus.plan.nodes import Plan
from sagabus.testing.records import committed
from sagabus.testing.simulation.world import LONG, Name, World
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Command, Message
from sagabus.wire.requests import RunStatus

_NAME = "timetable"
# The times of these are multiples of a period, so the judge needs no cron library to know them.
_PERIODS = {"* * * * *": 60_000, "*/2 * * * *": 120_000}
_ZONES = ("UTC", "Europe/Berlin")


class Timetable:
    def __init__(self, world: World, client: Client) -> None:
        self._world, self._client = world, client
        self._due: dict[Name, int] = {}
        self._scheduled: tuple[Plan, Message] | None = None

    def delay(self, plan: Plan, process_id: str, start: Message) -> bool:
        """Returns whether this start is one that is sent with a delay."""
        world, name = self._world, (plan.name, process_id)
        if not isinstance(start, Command) or not (delay := world.choices.pick((0, 0, 5, 1.5 * LONG))):
            return False

        async def send(delay: float) -> None:
            due = world.cluster.now() + round(1000 * delay)
            self._due[name] = min(due, self._due.get(name, due))
            await self._client.send(start, process_id, delay=delay or None, idempotency_key="start")

        world.trouble(f"{process_id} is to start in {delay:g} s", delay)
        world.later(0, partial(send, delay))
        sequel, after = world.choices.pick(("", "cancelled", "started again", "started at once")), delay / 2
        if sequel:
            world.trouble(f"{process_id} is {sequel} in {after:g} s", 2 * delay)
        if sequel == "cancelled":
            self._request(after, partial(self._client.cancel, *name))
        elif sequel:
            world.later(after, partial(send, delay if sequel == "started again" else 0))
        return True

    def schedule(self, plan: Plan, start: Message) -> None:
        """Set one, perhaps replace it, and remove it. No request waits for the last, as the tracker may be down."""
        world, pick, time = self._world, self._world.choices.pick, 0.0
        if not isinstance(start, Command) or not pick((False, True)):
            return
        self._scheduled = plan, start
        for _ in range(pick((1, 2))):
            cron = pick(list(_PERIODS))
            world.story.append((time, f"A schedule is set to {cron}"))
            self._request(
                time, partial(self._client.schedule, _NAME, start, cron=cron, zone=pick(_ZONES), saga=plan.name)
            )
            time += pick((45, 60, 70, 125))
        world.story.append((time, "The schedule is removed"))
        self._request(time, partial(self._client.unschedule, plan.name, _NAME))

    def starts(self) -> dict[str, Message]:
        """Of the runs that the schedule has started, by ProcessId."""
        ids = [id for _, id in self._world.runs if id.startswith(f"{_NAME}@")]
        return dict.fromkeys(ids, self._scheduled[1]) if self._scheduled else {}

    def violations(self, statuses: dict[Name, RunStatus]) -> Iterator[str]:
        for name, due in self._due.items():
            kinds = {entry.kind: entry.at for entry in statuses[name].timeline} if name in statuses else {}
            is_cancelled = "scheduled" in kinds and kinds.get("cancel", due) < due
            self._world.situations["delayed start cancelled" if is_cancelled else "delayed start begun"] += 1
            if kinds.get("started", due) < due:
                yield f"{name[1]} began before its delay had passed."
        if self._scheduled:
            yield from self._times(self._scheduled[0], statuses)

    def _times(self, plan: Plan, statuses: dict[Name, RunStatus]) -> Iterator[str]:
        world, commands = self._world, committed(self._world.cluster, "commands")
        requests = [each for each in commands if each.type in ("sagabus.schedule", "sagabus.unschedule")]
        expected = {_process_id(time): time for time in _times_asked_for(requests)}
        starts = Counter(each.process_id() for each in commands if each.text(h.TRANSACTION_ID) == "schedule")
        lost, unrecorded = (
            {each.process_id() for each in torn if each.type == plan.start_type}
            for torn in (world.tears.lost(), world.tears.unrecorded())
        )
        world.situations["schedule replaced"] += len(requests) > 2
        for process_id in sorted(starts.keys() - expected.keys()):
            yield f"{process_id} was started, although the schedule had no such time."
        for process_id, time in expected.items():
            status = statuses.get((plan.name, process_id))
            if starts[process_id] > 1 and process_id not in unrecorded:
                yield f"{process_id} was started {starts[process_id]} times."
            elif status and status.started < time:
                yield f"{process_id} began before its time."
            elif status:
                world.situations["scheduled time caught up" if status.started > time else "scheduled time kept"] += 1
            elif not starts[process_id] and world.was_down_for(plan.name, plan.retention):
                world.situations["scheduled time too old"] += 1
            elif process_id not in lost:
                yield f"{process_id} was never started, although its time had come."

    def _request(self, after: float, ask: Callable[..., Awaitable[object]]) -> None:
        async def request() -> None:
            self._world.allow_recovery()
            with contextlib.suppress(Refused, NotFound, Unavailable):
                await ask()

        self._world.later(after, request)


def _times_asked_for(requests: list[Envelope]) -> Iterator[int]:
    """A request counts from when it was written."""
    for request, following in pairwise(requests):
        if period := _PERIODS.get(orjson.loads(request.payload()).get("cron")):
            yield from range((request.timestamp // period + 1) * period, following.timestamp + 1, period)


def _process_id(time: int) -> str:
    return f"{_NAME}@{datetime.fromtimestamp(time // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
