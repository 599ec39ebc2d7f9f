"""A saga that only sleeps, so that its runs cost nothing but their rows and timers."""

import time

from sagabus import Command, Saga

MODULE = __name__


class Sleep(Command, type="sleeper.sleep"):
    until: float
    """Seconds since 1970."""


def remaining(start: Sleep) -> float:
    return max(0.001, start.until - time.time())


sleeper = Saga("sleeper", version="1.0.0", start=Sleep, overdue_after=7 * 86400)
sleeper.sleep(remaining)
