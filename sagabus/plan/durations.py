"""Durations as users write them. Everything below this module counts in milliseconds."""

import math
from datetime import timedelta

Duration = float | timedelta

_LONGEST = timedelta(days=36500).total_seconds()


def in_seconds[T](duration: T | timedelta) -> T | float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def remaining(duration: object, what: str) -> int:
    """For a duration that was computed, often as a moment minus now: one that is already past is 0."""
    seconds = in_seconds(duration)
    return 0 if isinstance(seconds, int | float) and seconds < 0 else milliseconds(duration, what, zero=True)


def milliseconds(duration: object, what: str, zero: bool = False) -> int:
    """Raises ValueError with a sentence that begins with `what`."""
    seconds = in_seconds(duration)
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise ValueError(f"{what} is {duration!r}. Give seconds as a number, or a timedelta.")
    if not 0 <= seconds <= _LONGEST or (seconds == 0 and not zero):
        least = "0" if zero else "more than 0"
        raise ValueError(f"{what} is {duration!r}. Give {least} seconds to 100 years.")
    return math.ceil(round(seconds * 1000, 3))
