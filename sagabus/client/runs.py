"""One run, as a client holds it."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Literal, cast

from sagabus.client.connection import Connection
from sagabus.client.records import Draft, checked
from sagabus.client.replies import Slot
from sagabus.errors import NotFound, Unavailable
from sagabus.wire import headers as h
from sagabus.wire.builtin import Cause, Payload, declare
from sagabus.wire.codec import encode
from sagabus.wire.messages import Event, Message, spec_of
from sagabus.wire.requests import AwaitEnd, Outcome, Repair, RunStatus, Show, ending_key

PATIENCE = 15.0
"""Seconds to wait for a tracker's reply: longer than it takes another process to replace one that died."""
_LONGEST_QUIET = 86400.0
_PAST_ANY_TIMELINE = 2**31
_OUTCOME = {spec_of(Outcome).type: Outcome}


class Run:
    """A handle on one run, from `Client.start` or `Client.run`. It has the attributes `saga` and `process_id`.

    The run itself lives in the saga's tracker, and goes on if the handle is dropped. The four repairs return the
    run's new status, and raise `Refused` if they do not apply, or if `seen` is no longer the run's `revision`.
    """

    def __init__(
        self,
        connection: Connection,
        saga: str,
        process_id: str,
        slot: Slot | None = None,
        due: int = 0,
        answers: Collection[type[Message]] = (),
    ) -> None:
        """Internal: `slot` takes its start's replies, `answers` those that it declares, and `due` ends its delay."""
        self.saga, self.process_id = saga, process_id
        self._origin, self._start_slot, self._due = connection, slot, due
        self._answers = answers

    def __repr__(self) -> str:
        return f"Run({self.saga!r}, {self.process_id!r})"

    def __del__(self) -> None:
        if self._start_slot:
            self._origin.replies.drop(self._start_slot)

    @property
    def _connection(self) -> Connection:
        return self._origin.in_this_process()

    @property
    def _slot(self) -> Slot | None:
        return self._start_slot if self._connection is self._origin else None

    def through(self, connection: Connection) -> "Run":
        """Internal: the same run, asked about on that connection."""
        if connection is self._origin:
            return self
        return Run(connection, self.saga, self.process_id, answers=self._answers)

    async def result(self, timeout: float | None = None) -> Outcome:
        """Wait until the run ends, through restarts of the tracker. A run that is stuck has not ended.

        Raises `Conflict` if the ProcessId was taken by other input, and `TimeoutError` after `timeout` seconds.
        """
        if timeout is None:
            return await self._outcome()
        try:
            async with asyncio.timeout(timeout):
                return await self._outcome()
        except TimeoutError:
            raise TimeoutError(f"{self} has not ended within {timeout:g} s. It goes on; see its `status()`.") from None

    async def status(self, timeout: float = PATIENCE) -> RunStatus:
        """The run's status and whole timeline. Raises `NotFound`, or `Unavailable` if the tracker is silent."""
        status = await self._show(0, timeout)
        timeline = list(status.timeline)
        while len(timeline) < status.entries and (more := (await self._show(len(timeline), timeout)).timeline):
            timeline += more
        return status.model_copy(update={"timeline": timeline[: status.entries]})

    async def cancel(
        self, why: str = "", *, who: str = "", seen: str | None = None, timeout: float = PATIENCE
    ) -> RunStatus:
        """Roll the run back. A pivot that is in flight is waited for; past the pivot this raises `Refused`."""
        return await self.repair(checked(Repair, action="cancel", why=why, who=who, seen=seen), timeout)

    async def pause(
        self, why: str = "", *, who: str = "", seen: str | None = None, timeout: float = PATIENCE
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
        timeout: float = PATIENCE,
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
        timeout: float = PATIENCE,
    ) -> RunStatus:
        """Declare the outcome of one open command, compensation or wait. Name its `step` if several are open."""
        if isinstance(answer, Event):
            answer = Payload(type=spec_of(type(answer)).type, text=encode(answer).decode())
        repair = checked(
            Repair, action="resolve", verdict=verdict, why=why, who=who, step=step, item=item, answer=answer, seen=seen
        )
        return await self.repair(repair, timeout)

    async def repair(self, repair: Repair, timeout: float = PATIENCE) -> RunStatus:
        """Internal: send any repair, and return the status after it, without the timeline."""
        connection = self._connection
        if repair.action == "resolve" and repair.seen is None:
            # A request can lie in Kafka for hours, and must not then settle whatever is open by that time.
            now = await self._show(_PAST_ANY_TIMELINE, timeout)
            repair = repair.model_copy(update={"seen": now.revision or None})
        return await self._status(connection.request(self.saga, self.process_id, repair, "repairs"), timeout)

    async def _show(self, since: int, timeout: float) -> RunStatus:
        return await self._status(self._connection.request(self.saga, self.process_id, Show(since=since)), timeout)

    async def _status(self, request: Draft, timeout: float) -> RunStatus:
        status = await self._connection.ask(request, RunStatus, timeout)
        self._declare(status.cause, status.result, *(each.payload for each in status.timeline))
        return status

    def _declare(self, cause: Cause | None, *others: Payload | None) -> None:
        payloads = [each for each in (cause.payload if cause else None, *others) if each and each.type]
        if not payloads:
            return
        if classes := self._origin.declared.get(self.saga):
            own = {spec_of(cls).type for cls in self._answers}
            declare([*self._answers, *(cls for cls in classes if spec_of(cls).type not in own)], *payloads)
        elif self._answers:
            declare(self._answers, *payloads)

    async def _outcome(self) -> Outcome:
        if (own := self._slot) and not own.error:
            return await self._await_end(own)
        # A slot for this call alone: one whose question was cancelled, or was not found, is of no use to the next.
        replies = self._connection.replies
        slot = await replies.slot(self.saga)
        try:
            await self._ask(slot)
            return await self._await_end(slot)
        finally:
            replies.drop(slot)

    async def _await_end(self, slot: Slot) -> Outcome:
        # To ask before the start is due could fetch the outcome of a run with which it is going to conflict.
        loop, quiet = asyncio.get_running_loop(), PATIENCE + max(0, self._due - self._origin.log.now()) / 1000
        while True:
            if not slot.arrived.is_set():
                alarm = loop.call_later(quiet, slot.arrived.set)
                try:
                    await slot.arrived.wait()
                finally:
                    alarm.cancel()
            if slot.type == "sagabus.outcome" or slot.error:
                outcome = cast(Outcome, slot.read(_OUTCOME))
                self._declare(outcome.cause, outcome.payload)
                return outcome
            if slot.type == "sagabus.rejected":
                self._raise_unless_on_its_way(slot)
            elif not slot.type and slot.arrived.is_set():
                quiet = await self._ask_again(slot, quiet)
                continue
            slot.type = ""
            slot.arrived.clear()

    def _raise_unless_on_its_way(self, slot: Slot) -> None:
        try:
            slot.read({})
        except NotFound:
            if self._slot is None:  # else the start is delayed, or being forwarded
                raise

    async def _ask_again(self, slot: Slot, quiet: float) -> float:
        """A tracker remembers only so many starts' waiters for one run, and the question may have been lost."""
        slot.arrived.clear()
        with contextlib.suppress(Unavailable):
            await self._ask(slot)
        return min(4 * quiet, _LONGEST_QUIET)

    async def _ask(self, slot: Slot) -> None:
        record = self._connection.request(self.saga, self.process_id, AwaitEnd(shared=True))
        slot.ending_key = ending_key(self.saga, self.process_id).encode()
        record.headers.append((h.REPLY_TO, slot.reply_to))
        await self._connection.sender.send(record)
