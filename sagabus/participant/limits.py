"""How a handler spares what it calls: by a limit that it declares, and by putting a call off."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from sagabus.plan.durations import Duration, remaining
from sagabus.wire.builtin import LONGEST_PUT_OFF

_MOST = 1_000_000
_SLOWEST = 1 / 3600
# "Retry-After: 0" must not make a busy loop.
_SOONEST_MS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit:
    """For `handle(limit=)`. It holds over all partitions, all processes, and all handlers given this object.

    Args:
        at_once: The most calls that are at work at the same time.
        per_second: The most calls that begin within any second. 0.5 is one in any two seconds.
    """

    at_once: int | None = None
    per_second: float | None = None


def problem_with(limit: object) -> str:
    if not isinstance(limit, Limit):
        return f"it is {limit!r}. Give a `Limit(at_once=..., per_second=...)`."
    at_once, rate = limit.at_once, limit.per_second
    if at_once is None and rate is None:
        return "it limits nothing. Give it `at_once`, `per_second`, or both."
    if at_once is not None and not (type(at_once) is not bool and isinstance(at_once, int) and 1 <= at_once <= _MOST):
        return f"`at_once` is {at_once!r}. Give a whole number from 1 to {_MOST:,}, or leave it out."
    if rate is not None and not (
        type(rate) is not bool and isinstance(rate, int | float) and _SLOWEST <= rate <= _MOST
    ):
        return f"`per_second` is {rate!r}. Give a number from 1 / 3600 to {_MOST:,}, or leave it out."
    return ""


class RetryLater(Exception):
    """Raise it in a handler or a local step that has changed nothing, to be called again after that long.

    It takes seconds, a `timedelta`, or the text of a Retry-After header; None is 5 s. It spends no retry.
    """

    milliseconds = 5000

    def __init__(self, after: Duration | str | None = None) -> None:
        super().__init__(after)
        if after is not None:
            self.milliseconds = max(_SOONEST_MS, remaining(_from_header(after), "The delay of `RetryLater`"))
        if self.milliseconds > LONGEST_PUT_OFF:
            raise ValueError(f"The delay of `RetryLater`, {after!r}, is over 31 days. Give a duration, not a moment.")


def put_off_for(error: BaseException) -> int:
    """In milliseconds, if it is a `RetryLater` or a group of nothing else. Otherwise 0."""
    if isinstance(error, BaseExceptionGroup):
        delays = list(map(put_off_for, error.exceptions))
        return max(delays) if all(delays) else 0
    return error.milliseconds if isinstance(error, RetryLater) else 0


def _from_header(after: object) -> object:
    if isinstance(after, str):
        with contextlib.suppress(ValueError):
            return float(after)
        with contextlib.suppress(ValueError, TypeError):
            return parsedate_to_datetime(after) - datetime.now(UTC)
    return after
