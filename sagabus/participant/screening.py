"""Narrowing many suspects down to the few that `quarantine` can afford to try one at a time.

A backlog makes thousands of suspects. They are let go in groups, beside all other work, and each group's rows say that
it is watched before any of it begins. A crash then raises the suspicion of the watched jobs alone, and those are split
into smaller groups by the next owner.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from math import ceil

from sagabus.errors import Unavailable
from sagabus.participant.backlog import Backlog
from sagabus.participant.jobs import Job
from sagabus.participant.quarantine import trial_seconds
from sagabus.worker.batch import Batch

# A trial costs two commits, a group one, and each narrowing a crash. So a full backlog is narrowed just twice.
_MOST_TRIED_ALONE, _MOST_GROUPS, _SMALLEST_GROUP = 8, 32, 4
_POLL = 0.02


class Screening:
    def __init__(
        self,
        batch: Batch,
        backlog: Backlog,
        schedule: Callable[[Job], None],
        ready: Iterable[Job],
        running: Iterable[Job],
    ) -> None:
        """`ready` and `running` are live views of the jobs that wait for a slot, and of those that have one."""
        self._batch, self._backlog, self._schedule = batch, backlog, schedule
        self._ready, self._running = ready, running
        self.held: set[Job] = set()
        """They must not begin. Each is given to `schedule` when its turn comes, if it is then first in its queue."""
        self._tasks: list[asyncio.Task[None]] = []

    def begin(self, suspects: Iterable[Job]) -> None:
        """No job may come before one that is ahead of it in its queue."""
        cohorts: dict[int, list[Job]] = defaultdict(list)
        for job in suspects:
            cohorts[job.suspicion].append(job)
        for suspicion, cohort in cohorts.items():
            if len(cohort) > _MOST_TRIED_ALONE:
                self.held.update(cohort)
                self._tasks.append(asyncio.create_task(self._screen(cohort, trial_seconds(suspicion))))
            else:
                for job in cohort:
                    job.trials, job.suspicion = 1, 0

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _screen(self, cohort: list[Job], seconds: float) -> None:
        size = max(_SMALLEST_GROUP, ceil(len(cohort) / _MOST_GROUPS))
        with contextlib.suppress(Unavailable):
            for group in batched(cohort, size, strict=False):
                for job in group:
                    job.standing = "watched"
                    self._backlog.changed(job)
                await self._batch.committed()
                self.held.difference_update(group)
                for job in filter(self._backlog.is_head, group):
                    self._schedule(job)
                await self._await_end(group, seconds)

    async def _await_end(self, group: Sequence[Job], seconds: float) -> None:
        """Slow jobs stay watched, but hold up the next group only for that long after the last has got its slot."""
        members = set(group)
        while not members.isdisjoint(self._ready):
            await asyncio.sleep(_POLL)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (members.isdisjoint(self._running) and members.isdisjoint(self._ready)):
                    await asyncio.sleep(_POLL)
