"""What the partitions of one participant share in a process, while it runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pydantic import BaseModel

from sagabus.participant.handler import Handler
from sagabus.participant.jobs import Job
from sagabus.participant.quarantine import Quarantine
from sagabus.participant.undoing import UNDONE_KEPT
from sagabus.wire.headers import Propagate
from sagabus.wire.messages import Message
from sagabus.worker.service import Address

Routes = dict[tuple[Address, str], tuple[Handler, type[Message]]]
"""By topic and type."""


@dataclass(eq=False)
class Runtime:
    name: str
    routes: Routes
    state: type[BaseModel] | None
    has_inbox: bool
    retention: int
    propagate: Propagate
    concurrency: int
    spellings: dict[str, str]
    quarantine: Quarantine
    threads: ThreadPoolExecutor
    block_threads: ThreadPoolExecutor
    thread_slots: asyncio.Semaphore
    loop: tuple[asyncio.AbstractEventLoop, bool]
    abandoned: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    """By lane: the handlers of ended sessions that are still at work."""

    def is_atomic(self, command_type: str) -> bool:
        """Whether that command's handler is. With no type: whether every handler of an event is."""
        if command_type:
            route = self.routes.get(((self.name, "commands"), command_type))
            return route is not None and route[0].atomic
        return all(handler.atomic for handler, _ in self.routes.values() if not handler.takes_commands)

    def keep_until(self, job: Job, now: int) -> int:
        """A record outlives every duplicate that would still be allowed to run, whichever clock is ahead."""
        return max(now, job.sent) + (max(self.retention, UNDONE_KEPT) if job.undoes_event else self.retention)

    def may_have_forgotten(self, job: Job, now: int) -> bool:
        """Whether a record of this command could have expired by now."""
        return job.handler.takes_commands and job.sent + self.retention < now
