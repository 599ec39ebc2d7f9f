"""Waiting, for a client that has thousands of runs in flight."""

import asyncio
import math


class Flag:
    """An `asyncio.Event` at a fraction of the cost: that allocates a deque, and is not compiled."""

    def __init__(self) -> None:
        self.is_set = False
        self._waiters: list[asyncio.Future[None]] = []

    def set(self) -> None:
        self.is_set = True
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    async def wait(self) -> None:
        if self.is_set:
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            raise


class Alarms:
    """Timeouts that need not be punctual. Those that end within the same second share one of the loop's timers."""

    def __init__(self) -> None:
        self._latest: _Alarm | None = None

    async def wait(self, flag: Flag, seconds: float) -> None:
        """Until the flag is set. After `seconds`, this sets it."""
        loop = asyncio.get_running_loop()
        due, alarm = math.ceil(loop.time() + seconds), self._latest
        if alarm is None or alarm.due != due or not alarm.flags:
            alarm = self._latest = _Alarm(loop, due)
        alarm.flags[waiter := object()] = flag
        try:
            await flag.wait()
        finally:
            del alarm.flags[waiter]
            if not alarm.flags:
                alarm.timer.cancel()


class _Alarm:
    def __init__(self, loop: asyncio.AbstractEventLoop, due: int) -> None:
        self.due = due
        self.flags: dict[object, Flag] = {}
        """By waiter, since several may wait for one flag."""
        self.timer = loop.call_at(due, _set_all, self.flags)


def _set_all(flags: dict[object, Flag]) -> None:
    for flag in flags.values():
        flag.set()
