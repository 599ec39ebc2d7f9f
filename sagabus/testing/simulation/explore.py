"""Which schedules are tried: all with one trouble, then all with two, and so on while they fit; then random ones."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sagabus.app import Definition
from sagabus.participant import Middleware
from sagabus.testing.simulation.cast import Cast
from sagabus.testing.simulation.choices import Choices
from sagabus.testing.simulation.handlers import count_call, meddle
from sagabus.testing.simulation.processes import current
from sagabus.testing.simulation.trial import Invariant, outcome_of, play
from sagabus.wire.messages import Message


@dataclass(frozen=True)
class Finding:
    """A schedule that broke a guarantee or the invariant: the problem, its timeline, and the seed that repeats it."""

    problem: str
    seed: str
    timeline: list[str]

    def __str__(self) -> str:
        return "\n".join([self.problem, *self.timeline, f'Repeat it with seed="{self.seed}" (--seed {self.seed}).'])


@dataclass
class Report:
    """What `simulate` tried, and its first finding, if any."""

    schedules: int = 0
    exhaustive: int = 0
    """Every schedule with up to this many troubles was tried."""
    statuses: Counter[str] = field(default_factory=Counter)
    finding: Finding | None = None
    situations: Counter[str] = field(default_factory=Counter)
    """How often runs queued for a lock, an event came early, a limit was reached, and the like."""

    def __str__(self) -> str:
        if self.finding:
            return str(self.finding)
        every = f", among them every one with up to {self.exhaustive} trouble{'s' * (self.exhaustive > 1)}" * bool(
            self.exhaustive
        )
        ended = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        return f"Nothing found in {self.schedules:,} schedule{'s' * (self.schedules > 1)}{every}. Runs: {ended}."

    def check(self) -> None:
        """Raise `AssertionError` if there is a finding."""
        if self.finding:
            raise AssertionError(str(self.finding))


def simulate(
    *definitions: Definition,
    examples: Iterable[Message] = (),
    setup: Callable[[], object] | None = None,
    invariant: Invariant | None = None,
    middleware: Sequence[Middleware] = (),
    schedules: int = 1000,
    seed: str | int | Iterable[int] | None = None,
    tears: bool = False,
    later: bool = False,
) -> Report:
    """Try the sagas under trouble, until the first finding. The handlers of the participants given really run.

    Args:
        examples: Starts to try, and answers or events to use instead of made-up ones.
        setup: Called before each schedule, to reset whatever the handlers change.
        invariant: Called when every run of a schedule has ended. It asserts, or returns False. Either may be async.
        seed: Try only this schedule, or these.
        tears: Also let Kafka commit a part of a transaction, and check only what is guaranteed then.
        later: Also start runs with a delay and by a schedule, and let any handler raise `RetryLater`.
    """
    cast, report = Cast(definitions, examples, [meddle, *middleware], count_call), Report()

    def attempt(choices: Choices) -> bool:
        if setup:
            outcome_of(setup(), "`setup`")
        played = play(cast, choices, invariant, tears, later)
        report.schedules += 1
        report.statuses.update(played.statuses)
        report.situations += played.situations
        if played.problem:
            report.finding = Finding(played.problem, choices.seed, played.timeline)
        return not played.problem

    with _quiet():
        seeds = (
            _explore(report, schedules)
            if seed is None
            else (Choices(str(each)) for each in ([seed] if isinstance(seed, str | int) else seed))
        )
        all(map(attempt, seeds))
    return report


def _explore(report: Report, budget: int) -> Iterator[Choices]:
    """Each is played before the next is asked for, by when it knows the choices that it met."""
    level, troubles = ["x"], 0
    while level and report.schedules + len(level) <= budget:
        deeper: list[str] = []
        for seed in level:
            yield (choices := Choices(seed))
            if len(deeper) <= budget:
                deeper += choices.with_one_more_trouble()
        report.exhaustive, level, troubles = troubles, deeper, troubles + 1
    yield from (Choices(_random_seed(number)) for number in range(budget - report.schedules))


def _random_seed(number: int) -> str:
    """Every fourth has standbys, which take longer to play."""
    return f"s{number}" if number % 4 == 3 else str(number)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The troubles are meant, and the timeline tells of them."""
    logger = logging.getLogger("sagabus")
    logger.addFilter(_note_crash)
    try:
        yield
    finally:
        logger.removeFilter(_note_crash)


def _note_crash(record: logging.LogRecord) -> bool:
    """A worker survives a fault of its own by setting the culprit aside, and only its log says so."""
    if " crashed on " in str(record.msg) and record.exc_info and (process := current.get(None)):
        process.world.violations.append(f"{record.getMessage()} That is a fault in sagabus: {record.exc_info[1]!r}")
    return False
