"""Retry policies: which troubles are tried again, how often and how soon."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any, Self, TypedDict, Unpack

from sagabus.plan.deferred import immediate, wraps_async
from sagabus.plan.durations import Duration, milliseconds
from sagabus.wire.builtin import Errored, Fail, Failed
from sagabus.wire.messages import Event, Failure

_MOST_RETRIES = 100_000
_DAY = 86_400_000

Trouble = type[Exception] | type[Failure]


class Options(TypedDict, total=False):
    cap: Duration
    """No delay is longer. Default: a day for delays that grow, and none for delays that are given."""
    jitter: float
    """Each delay moves by up to this fraction of itself, so that runs which failed together do not retry together."""
    within: Duration
    """No retry begins later than this after the first call."""
    on: Collection[Trouble]
    """Failures to retry. If it names any exception class, then only those errors are retried, instead of all."""
    never: Collection[Trouble]
    when: Callable[[Any], bool]
    """Decides instead of the lists. It is given the `Failure`, or an `Errored`."""


@dataclass(frozen=True)
class Retry:
    """A retry policy, built with a class method. `retries=3` means 4 calls.

    By default every error is retried, and no failure is.
    """

    delays: tuple[int, ...] = field(default=(), repr=False)
    cap: int | None = None
    jitter: float = 0
    within: int | None = None
    on: tuple[Trouble, ...] = ()
    never: tuple[Trouble, ...] = ()
    when: Callable[[Any], bool] | None = None
    problem: str = ""
    """Why the policy makes no sense. It is raised by whatever uses the policy, which can name the step."""

    @classmethod
    def constant(cls, retries: int, delay: Duration = 1, **options: Unpack[Options]) -> Self:
        """The same delay before each retry."""
        return cls._build(lambda: _first(retries, repeat(milliseconds(delay, "`delay`", zero=True))), None, options)

    @classmethod
    def exponential(cls, retries: int, base: Duration = 1, rate: float = 2, **options: Unpack[Options]) -> Self:
        """The first delay is `base`, and each later one is `rate` times the one before."""
        return cls._build(lambda: _first(retries, _powers(milliseconds(base, "`base`"), rate)), _DAY, options)

    @classmethod
    def fibonacci(cls, retries: int, base: Duration = 1, **options: Unpack[Options]) -> Self:
        """The delays are 1, 2, 3, 5, 8, ... times `base`."""
        return cls._build(lambda: _first(retries, _fibonacci(milliseconds(base, "`base`"))), _DAY, options)

    @classmethod
    def after(cls, delays: Iterable[Duration], **options: Unpack[Options]) -> Self:
        """One retry after each of these delays."""
        return cls._build(lambda: [milliseconds(delay, "A delay", zero=True) for delay in delays], None, options)

    @classmethod
    def none(cls) -> Self:
        """No retries."""
        return cls()

    def covers(self, trouble: Event) -> bool:
        """Internal: whether the policy retries this failure or error."""
        if self.when:
            return bool(immediate(self.when(trouble), "It"))
        if _lists(self.never, trouble):
            return False
        if isinstance(trouble, Errored) and not any(map(_is_error, self.on)):
            return True
        return _lists(self.on, trouble)

    def delay(self, retries: int, elapsed: int, seed: str) -> int | None:
        """Internal: milliseconds until the next call, after this many retries and this long; None if they ran out."""
        if retries >= len(self.delays):
            return None
        delay = self.delays[retries]
        if self.jitter:
            # From a hash, because the engine may not draw on chance.
            share = zlib.crc32(f"{retries} {seed}".encode()) * 2654435761 % 2**32 / 2**31 - 1
            delay = round(delay * (1 + self.jitter * share))
            delay = delay if self.cap is None else min(delay, self.cap)
        return None if self.within is not None and elapsed + delay > self.within else delay

    @classmethod
    def _build(cls, delays: Callable[[], Iterable[float]], cap: int | None, options: Options) -> Self:
        try:
            _check(options)
            cap = milliseconds(options["cap"], "`cap`") if "cap" in options else cap
            return cls(
                tuple(round(delay if cap is None else min(delay, cap)) for delay in delays()),
                cap,
                options.get("jitter", 0),
                milliseconds(options["within"], "`within`") if "within" in options else None,
                tuple(options.get("on", ())),
                tuple(options.get("never", ())),
                options.get("when"),
            )
        except (ValueError, TypeError) as error:
            return cls(problem=str(error))


def problem_with(policy: object) -> str:
    if not isinstance(policy, Retry):
        return f"{policy!r} is not a retry policy. Write, for example, `Retry.exponential(retries=3)`."
    if not isinstance(policy.delays, tuple) or not all(isinstance(delay, int) for delay in policy.delays):
        return "Build the policy with `Retry.constant`, `.exponential`, `.fibonacci` or `.after`."
    return policy.problem


def for_compensation(policy: object) -> Retry:
    """A step's pace, but not its reasons to give up: those were chosen with a rollback to fall back on."""
    if not isinstance(policy, Retry) or not policy.delays:
        return DEFAULT_FOR_COMPENSATIONS
    return Retry(policy.delays, policy.cap, policy.jitter)


def _check(options: Options) -> None:
    if unknown := sorted(set(options) - set(Options.__annotations__)):
        raise ValueError(f"`{unknown[0]}` is not an option. There are: {', '.join(Options.__annotations__)}.")
    if not 0 <= options.get("jitter", 0) <= 1:
        raise ValueError(f"`jitter` is {options['jitter']!r}. Give a fraction from 0 to 1.")
    if "when" in options and (not callable(options["when"]) or "on" in options or "never" in options):
        raise ValueError("`when` is a function that decides alone. Give either it, or `on` and `never`.")
    if "when" in options and wraps_async(options["when"]):
        raise ValueError("`when` is async, and cannot be waited for. Make it a plain function.")
    for listed in options.get("on", ()), options.get("never", ()):
        if isinstance(listed, type) or not all(
            isinstance(t, type) and issubclass(t, Exception | Failure) for t in listed
        ):
            raise ValueError(f"{listed!r} is not a list of exception classes and Failure classes. Give one.")
    if both := set(options.get("on", ())) & set(options.get("never", ())):
        raise ValueError(f"{both.pop().__name__} is in both `on` and `never`. Remove it from one.")


def _is_error(trouble: Trouble) -> bool:
    return issubclass(trouble, Exception) and not issubclass(trouble, Fail)


def _lists(troubles: tuple[Trouble, ...], event: Event) -> bool:
    kinds = event.kinds if isinstance(event, Errored | Failed) else ()
    return any(
        isinstance(event, trouble) or (trouble.__name__ in kinds and _is_error(trouble) == isinstance(event, Errored))
        for trouble in troubles
    )


def _first(retries: int, delays: Iterator[float]) -> list[float]:
    if isinstance(retries, bool) or not isinstance(retries, int) or not 0 <= retries <= _MOST_RETRIES:
        raise ValueError(f"`retries` is {retries!r}. Give a whole number from 0 to {_MOST_RETRIES:,}.")
    return list(islice(delays, retries))


def _powers(delay: float, rate: float) -> Iterator[float]:
    if not rate >= 1:
        raise ValueError(f"`rate` is {rate!r}, so the delays would shrink. Give 1 or more.")
    while True:
        yield delay
        delay = float(delay) * rate


def _fibonacci(base: float) -> Iterator[float]:
    delay, following = float(base), 2.0 * base
    while True:
        yield delay
        delay, following = following, delay + following


# About half a minute: long enough for a restart or a failover, short enough that a caller is still there.
DEFAULT = Retry.exponential(retries=6, base=0.5, jitter=0.2)
# About four minutes before a person is called. After that it is still tried, slowly.
DEFAULT_FOR_COMPENSATIONS = Retry.exponential(retries=10, base=0.5, cap=60, jitter=0.2)
