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

logger = logging.getLogger("sagabus")

HANDLER_TASK = "sagabus handler "
"""The name of a handler's task is this, and then its own."""

_ASK_EVERY, _SAMPLE_EVERY = 0.5, 0.05
# How long one task may hold the loop without a warning. A round of the runtime's own work takes up to half a second.
_HANDLER_MAY, _OTHERS_MAY = 0.15, 5.0
_WARN_EVERY = 60


class Watchdog:
    def __init__(self) -> None:
        self._asked_at = math.inf
        self._warned: dict[str, float] = {}

    def blocked_for(self) -> float:
        """Seconds since the loop was asked for a sign of life that it has not given."""
        return max(0, time.monotonic() - self._asked_at)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        done, arguments = threading.Event(), (asyncio.get_running_loop(), threading.get_ident())
        threading.Thread(target=self._watch, args=(done, *arguments), name="sagabus-watchdog", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _watch(self, done: threading.Event, loop: asyncio.AbstractEventLoop, thread: int) -> None:
        while not done.wait(_ASK_EVERY):
            answered, holder, samples = threading.Event(), None, 0
            self._asked_at = time.monotonic()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(answered.set)
            # Samples are counted, and not seconds, so that a process which was frozen whole blames nobody.
            while not answered.wait(_SAMPLE_EVERY) and not done.is_set():
                task = asyncio.current_task(loop)
                holder, samples = task, samples + 1 if task is holder else 0
                self._judge(task.get_name() if task else "", samples * _SAMPLE_EVERY, thread)
            self._asked_at = math.inf

    def _judge(self, task: str, seconds: float, thread: int) -> None:
        is_handler = task.startswith(HANDLER_TASK)
        who, now = f"Handler {task.removeprefix(HANDLER_TASK)}" if is_handler else "Something", time.monotonic()
        if seconds >= (_HANDLER_MAY if is_handler else _OTHERS_MAY) and now >= self._warned.get(who, 0):
            self._warned[who] = now + _WARN_EVERY
            (place,) = traceback.extract_stack(sys._current_frames().get(thread), 1)
            logger.warning(
                "%s blocks the event loop, at %s:%s, so all other work in this process waits. Await what is slow, "
                "or make the handler a plain `def`, which runs in a thread.",
                *(who, place.filename, place.lineno),
            )
