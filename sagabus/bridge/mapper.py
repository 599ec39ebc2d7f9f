"""Calling a partition's mappings one after another, and each again until it returns or its record is found at fault.

A call changes nothing but its own `Call`. So whatever ends the partition's session may drop one that is in flight.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any, Literal, NamedTuple

from sagabus.bridge.faults import fault_of
from sagabus.bridge.mappings import Mapping, Source
from sagabus.bridge.thread import DaemonThread
from sagabus.errors import BadInput, is_interrupt
from sagabus.participant.lanes import SLOW_MS
from sagabus.participant.limits import put_off_for
from sagabus.plan.contexts import own_context
from sagabus.plan.deferred import finished, is_deferred, with_remedy
from sagabus.telemetry.watchdog import HANDLER_TASK
from sagabus.wire.builtin import describe
from sagabus.wire.envelope import Envelope
from sagabus.worker.batch import Batch

logger = logging.getLogger("sagabus")

# Calls follow each other for this long before their results are passed on. A thread is given that many at once.
_TURN_MS, _TURN_CALLS = 50, 500
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 100, 60_000
# An outage that is shorter does not turn the probe.
_STALLED_MS = 10_000
# A node of a registry may not yet know a schema that another has just registered.
_NEW_SCHEMA_MS = 5000


@dataclass(slots=True)
class Call:
    mapping: Mapping
    argument: object
    envelope: Envelope
    expires: int = 0
    state: Literal["waiting", "returned", "refused", "expired"] = "waiting"
    value: object = None
    """What it returned, or why it was refused."""

    def end(self, state: Literal["returned", "refused", "expired"], value: object = None) -> None:
        # The state comes last, since the loop may look while a thread is here.
        self.value, self.argument = value, None
        self.state = state

    def result(self) -> object:
        if self.state == "refused":
            raise BadInput(self.value)
        return self.value

    def __str__(self) -> str:
        at = self.envelope
        return f"{self.mapping.name}, on offset {at.offset} of partition {at.partition} of {at.topic},"


class _Unawaited(NamedTuple):
    """From an `async def` under a plain decorator, with the variables that the decorator has set."""

    call: Call
    awaitable: Any
    context: Context


@dataclass
class _Outage:
    since: int
    tries: int = 0
    cause: str = ""


class Mapper:
    def __init__(self, batch: Batch, progressed: Callable[[], None]) -> None:
        """`progressed` is called when calls may have ended."""
        self._batch, self._progressed, self._now = batch, progressed, batch.now
        self._loop = asyncio.get_running_loop()
        self._thread = DaemonThread(f"{batch.service}-{batch.partition}")
        self._calls: deque[Call] = deque()
        self._state: Literal["idle", "working", "closed"] = "idle"
        self._task: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._outage: _Outage | None = None
        self._hung = ""

    def add(self, call: Call) -> None:
        self._calls.append(call)
        if self._state == "idle":
            self._state, self._task = "working", asyncio.create_task(self._run())

    def is_busy(self) -> bool:
        return self._state == "working"

    def trouble(self) -> str:
        outage = self._outage
        return self._hung or (outage.cause if outage and self._now() >= outage.since + _STALLED_MS else "")

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """It does not wait for a call in flight."""
        if self._state != "closed":
            self._state = "closed"
            self._thread.shutdown()
            if self._task:
                self._task.cancel()
            self._batch.notify()

    async def _run(self) -> None:
        try:
            while self._calls and self.is_busy():
                error = await self._turn()
                if self._task and self._task.cancelling():  # the cancellation went no further than the mapping
                    return
                self._drop_ended()
                pause = 0 if error is None else self._judge(self._calls[0], error)
                self._drop_ended()
                self._pass_on()
                await asyncio.sleep(pause / 1000)
        except Exception as error:
            self._fail(error)
        if self.is_busy():
            self._state, self._outage = "idle", None
            self._batch.notify()

    async def _turn(self) -> BaseException | None:
        """Make calls until one raises, and return what it raised."""
        is_async, until = self._calls[0].mapping.is_async, self._now() + _TURN_MS
        calls = list(takewhile(lambda call: call.mapping.is_async == is_async, islice(self._calls, _TURN_CALLS)))
        # The first passes on the results that came before a slow call.
        timers = (
            self._loop.call_later(_TURN_MS / 1000, self._pass_on),
            self._loop.call_later(SLOW_MS / 1000, self._report_hung, calls),
        )
        try:
            return await (self._on_loop if is_async else self._in_thread)(calls, until)
        finally:
            self._hung = ""
            for timer in timers:
                timer.cancel()

    async def _on_loop(self, calls: list[Call], until: int) -> BaseException | None:
        for call in calls:
            error = await self._in_task(call, partial(call.mapping.function, call.argument), own_context())
            if error is not None or self._now() > until or not self.is_busy():
                return error
        return None

    async def _in_thread(self, calls: list[Call], until: int) -> BaseException | None:
        left = await self._loop.run_in_executor(self._thread, copy_context().run, self._call_plainly, calls, until)
        if isinstance(left, _Unawaited):
            return await self._in_task(left.call, lambda: left.awaitable, left.context)
        return left

    def _call_plainly(self, calls: list[Call], until: int) -> _Unawaited | BaseException | None:
        for call in calls:
            context = own_context()
            try:
                returned = context.run(call.mapping.function, call.argument)
            except BaseException as error:
                return with_remedy(error)
            if is_deferred(returned):
                return _Unawaited(call, returned, context)
            call.end("returned", returned)
            if self._now() > until or not self.is_busy():
                break
        return None

    def _in_task(self, call: Call, begin: Callable[[], Any], context: Context) -> asyncio.Task[BaseException | None]:
        name = f"{HANDLER_TASK}{self._batch.service}.{call.mapping.name}"
        return asyncio.Task(_awaited(call, begin), loop=self._loop, name=name, context=context, eager_start=True)

    def _judge(self, call: Call, error: BaseException) -> int:
        """End the call that raised, or return how many milliseconds to wait before it is made again."""
        now, fault = self._now(), fault_of(error)
        outage = self._outage or _Outage(now)
        if fault == "unknown schema" and isinstance(call.mapping, Source):  # a command names no schema
            fault = "outside" if now < min(call.envelope.timestamp, outage.since) + _NEW_SCHEMA_MS else "record"
        if fault == "record":
            call.end("refused", f"{call.mapping.name} raised {describe(error)}")
            return 0
        self._outage, outage.tries = outage, outage.tries + 1
        outage.cause = (
            f"{call} raised {describe(error)!r}. It is tried again, and later records wait. "
            "If the record is at fault, make the mapping raise `BadInput`."
        )
        if outage.tries.bit_count() == 1:
            logger.warning(
                "Try %d in partition %d of %s: %s",
                *(outage.tries, self._batch.partition, self._batch.service, outage.cause),
                exc_info=error if outage.tries == 1 else None,
            )
        if 0 < call.expires <= now:
            call.end("expired")
            return 0
        self._thread.shutdown()  # a connection that a library keeps for each thread may be what is broken
        return put_off_for(error) or min(max(_FIRST_PAUSE_MS, (now - outage.since) // 2), _LONGEST_PAUSE_MS)

    def _pass_on(self) -> None:
        try:
            if self.is_busy():
                self._progressed()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._error = error
        self.close()

    def _drop_ended(self) -> None:
        while self._calls and self._calls[0].state != "waiting":
            if self._calls.popleft().state != "expired" and self._outage:
                batch, seconds = self._batch, (self._now() - self._outage.since) / 1000
                logger.info("Partition %d of %s maps again, after %.1f s.", batch.partition, batch.service, seconds)
                self._outage = None

    def _report_hung(self, calls: list[Call]) -> None:
        if call := next((each for each in calls if each.state == "waiting"), None):
            self._hung = (
                f"{call} has not returned for over {SLOW_MS // 1000} s, and later records wait. "
                "Give what it calls a timeout."
            )
            logger.warning("Partition %d of %s: %s", self._batch.partition, self._batch.service, self._hung)


async def _awaited(call: Call, begin: Callable[[], Any]) -> BaseException | None:
    try:
        call.end("returned", await finished(begin(), call.mapping.name))
    except BaseException as error:  # a `SystemExit` that left its task would end the loop
        if is_interrupt(error):
            raise
        return error
    return None
