"""One run, as a client holds it."""

import asyncio
from typing import Literal

from sagabus.client import listing
from sagabus.client.connection import Connection, countdown
from sagabus.client.records import Draft, checked
from sagabus.client.watch import PATIENCE as PATIENCE
from sagabus.client.watch import Watch
from sagabus.plan.durations import Duration, in_seconds
from sagabus.wire.builtin import Payload
from sagabus.wire.codec import encode
from sagabus.wire.messages import Event, spec_of
from sagabus.wire.requests import Outcome, Repair, RunStatus, Show

_PAST_ANY_TIMELINE = 2**31
# A lock that is silent must not hide the status of the runs that wait for it.
_HOLDER_PATIENCE = 3.0


class Run:
    """A handle on one run, from `Client.start` or `Client.run`. It has the attributes `saga` and `process_id`.

    The run itself lives in the saga's tracker, and goes on if the handle is dropped. The four repairs return the
    run's new status, and raise `Refused` if they do not apply, or if `seen` is no longer the run's `revision`.
    """

    def __init__(self, watch: Watch) -> None:
        """Internal: made by `Client`."""
        self.saga, self.process_id, self._watch = watch.saga, watch.process_id, watch

    def __repr__(self) -> str:
        return f"Run({self.saga!r}, {self.process_id!r})"

    def __del__(self) -> None:
        self._watch.drop()

    @property
    def _connection(self) -> Connection:
        return self._watch.origin.in_this_process()

    def through(self, connection: Connection) -> Run:
        """Internal: the same run, asked about on that connection."""
        if connection is self._watch.origin:
            return self
        return Run(Watch(connection, self.saga, self.process_id, answers=self._watch.answers))

    async def result(self, timeout: Duration | None = None) -> Outcome:
        """Wait until the run ends, through restarts of the tracker. A run that is stuck has not ended.

        Raises `Conflict` if the ProcessId was taken by other input, and `TimeoutError` after `timeout` seconds.
        """
        if timeout is None:
            return await self._watch.outcome()
        try:
            async with asyncio.timeout(timeout := in_seconds(timeout)):
                return await self._watch.outcome()
        except TimeoutError:
            raise TimeoutError(f"{self} has not ended within {timeout:g} s. It goes on; see its `status()`.") from None

    async def status(self, timeout: Duration = PATIENCE) -> RunStatus:
        """The run's status and whole timeline. Raises `NotFound`, or `Unavailable` if it takes over `timeout`."""
        left = countdown(timeout)
        status = await self._show(0, timeout)
        timeline = list(status.timeline)
        while len(timeline) < status.entries and (more := (await self._show(len(timeline), left())).timeline):
            timeline += more
        for pending in status.pending:
            if pending.lock:
                pending.holder = await listing.holder(self._connection, pending, min(left(), _HOLDER_PATIENCE))
        return status.model_copy(update={"timeline": timeline[: status.entries]})

    async def cancel(
        self, why: str = "", *, who: str = "", seen: str | None = None, timeout: Duration = PATIENCE
    ) -> RunStatus:
        """Roll the run back. A pivot that is in flight is waited for; past the pivot this raises `Refused`."""
        return await self.repair(checked(Repair, action="cancel", why=why, who=who, seen=seen), timeout)

    async def pause(
        self, why: str = "", *, who: str = "", seen: str | None = None, timeout: Duration = PATIENCE
    ) -> RunStatus:
        """Send no command and fire no timer for this run until `retry` or `resolve`. Answers are still recorded."""
        return await self.repair(checked(Repair, action="pause", why=why, who=who, seen=seen), timeout)

    async def retry(
        self,
        why: str = "",
        *,
        step: str | None = None,
        who: str = "",
        seen: str | None = None,
        timeout: Duration = PATIENCE,
    ) -> RunStatus:
        """End a pause, and retry now, with a fresh budget, whatever is stuck, between retries or overdue."""
        return await self.repair(checked(Repair, action="retry", why=why, who=who, step=step, seen=seen), timeout)

    async def resolve(
        self,
        verdict: Literal["done", "failed"] = "done",
        why: str = "",
        *,
        step: str | None = None,
        item: int | None = None,
        answer: Event | Payload | None = None,
        who: str = "",
        seen: str | None = None,
        timeout: Duration = PATIENCE,
    ) -> RunStatus:
        """Declare the outcome of one open command, compensation or wait. Name its `step` if several are open."""
        if isinstance(answer, Event):
            answer = Payload(type=spec_of(type(answer)).type, text=encode(answer).decode())
        repair = checked(
            Repair, action="resolve", verdict=verdict, why=why, who=who, step=step, item=item, answer=answer, seen=seen
        )
        return await self.repair(repair, timeout)

    async def repair(self, repair: Repair, timeout: Duration = PATIENCE) -> RunStatus:
        """Internal: send any repair, and return the status after it, without the timeline."""
        connection, left = self._connection, countdown(timeout)
        if repair.action == "resolve" and repair.seen is None:
            # A request can lie in Kafka for hours, and must not then settle whatever is open by that time.
            now = await self._show(_PAST_ANY_TIMELINE, timeout)
            repair, timeout = repair.model_copy(update={"seen": now.revision or None}), left()
        return await self._status(connection.request(self.saga, self.process_id, repair, "repairs"), timeout)

    async def _show(self, since: int, timeout: Duration) -> RunStatus:
        return await self._status(self._connection.request(self.saga, self.process_id, Show(since=since)), timeout)

    async def _status(self, request: Draft, timeout: Duration) -> RunStatus:
        status = await self._connection.ask(request, RunStatus, timeout)
        self._watch.declare(status.cause, [status.result, *(each.payload for each in status.timeline)])
        return status
