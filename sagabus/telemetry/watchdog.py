"""Noticing, from a thread, that the event loop is blocked, and naming what blocks it."""

import asyncio
import contextlib
import logging
import math
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from sagabus.tally import Series

logger = logging.getLogger("sagabus")

HANDLER_TASK = "sagabus handler "
"""The name of a handler's task is this, and then its own."""

BLOCKED_AFTER = 3
"""A loop that gives no sign of life for this many seconds is blocked, and not merely busy."""

_ASK_EVERY, _SAMPLE_EVERY = 0.5, 0.05
# Between two awaits, a handler that does not block is done in far less.
_GLANCE = 0.005
# How long one task may hold the loop without a warning. A batch of the runtime's own work takes up to half a second.
_HANDLER_MAY, _OTHERS_MAY = 0.15, 5.0
_WARN_EVERY = 60
_RUNTIME = "sagabus.", "aiokafka."
_UNNAMED = "other"


class Watchdog:
    def __init__(self) -> None:
        self._asked_at, self._sampled_at = math.inf, 0.0
        self._warned: dict[str, float] = {}
        self._held = {_UNNAMED: 0.0}

    def blocked_for(self) -> float:
        """Seconds since the loop was asked for a sign of life that it has not given."""
        return max(0, time.monotonic() - self._asked_at)

    def series(self) -> Iterator[tuple[Series, float]]:
        """Any thread may ask."""
        blocked = self.blocked_for()
        yield ("loop_blocked_seconds",), blocked if blocked > BLOCKED_AFTER else 0
        yield from ((("loop_held_seconds", holder), seconds) for holder, seconds in self._held.copy().items())

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        done, arguments = threading.Event(), (asyncio.get_running_loop(), threading.get_ident())
        threading.Thread(target=self._watch, args=(done, *arguments), name="sagabus-watchdog", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event, loop: asyncio.AbstractEventLoop, thread: int) -> None:
        self._sampled_at = time.monotonic()
        while not done.wait(_ASK_EVERY):
            self._sample(loop)
            answered, holder, samples = threading.Event(), None, 0
            self._asked_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(answered.set)
            # Samples are counted, and not seconds, so that a process which was frozen whole blames nobody.
            while not answered.wait(_SAMPLE_EVERY) and not done.is_set():
                task = self._sample(loop)
                holder, samples = task, samples + 1 if task is holder else 0
                self._judge(task, samples * _SAMPLE_EVERY, thread)
            self._asked_at = math.inf

    def _sample(self, loop: asyncio.AbstractEventLoop) -> asyncio.Task[Any] | None:
        """As a profiler does, charge the time since the last sample to the task that holds the loop now."""
        task, now = asyncio.current_task(loop), time.monotonic()
        seconds, self._sampled_at = min(now - self._sampled_at, 2 * _ASK_EVERY), now
        if holder := _name_of(task) or (_UNNAMED if self.blocked_for() > BLOCKED_AFTER else ""):
            time.sleep(_GLANCE)
            if asyncio.current_task(loop) is task:
                self._held[holder] = self._held.get(holder, 0) + seconds
        return task

    def _judge(self, task: asyncio.Task[Any] | None, seconds: float, thread: int) -> None:
        name, now = _name_of(task), time.monotonic()
        if task and task.get_name().startswith(HANDLER_TASK):
            who, may = f"Handler {name}", _HANDLER_MAY
            remedy = "Await what is slow, or make the handler a plain `def`, which runs in a thread."
        elif name:
            who, may = f"The task {name}", _HANDLER_MAY
            remedy = "Await what is slow, or give it to `asyncio.to_thread`."
        else:
            who, may = "Something", _OTHERS_MAY
            remedy = "A saga's functions must be quick, and a lifespan gives what is slow to `asyncio.to_thread`."
        if seconds >= may and now >= self._warned.get(who, 0):
            self._warned[who] = now + _WARN_EVERY
            (place,) = traceback.extract_stack(sys._current_frames().get(thread), 1)
            logger.warning(
                "%s blocks the event loop, at %s:%s, so all other work in this process waits. %s",
                *(who, place.filename, place.lineno, remedy),
            )


def _name_of(task: asyncio.Task[Any] | None) -> str:
    """Of a handler, or of a task that the user's code has started. The runtime's own tasks have none."""
    if task is None:
        return ""
    if (name := task.get_name()).startswith(HANDLER_TASK):
        return name.removeprefix(HANDLER_TASK)
    frame = getattr(task.get_coro(), "cr_frame", None)
    if frame is None or (module := str(frame.f_globals.get("__name__"))).startswith(_RUNTIME):
        return ""
    return f"{module}.{frame.f_code.co_qualname}"
