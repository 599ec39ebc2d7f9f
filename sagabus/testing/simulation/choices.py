"""Every decision of a schedule is made here, from its seed alone."""

import random
import re
from collections.abc import Iterator, Sequence

from sagabus.errors import BadInput

_SEED = re.compile(r"s?[0-9]{1,18}|x([0-9]{1,9}\.[0-9]{1,3}(-[0-9]{1,9}\.[0-9]{1,3})*)?")
# Trouble must stop, or nothing could be said about how runs end.
_MOST_TROUBLES = 12


class Choices:
    """A number seeds random trouble, and after an "s" trouble with standbys too.

    "x3.2-7.1" takes option 2 at choice 3, option 1 at choice 7, and no other.
    """

    def __init__(self, seed: str) -> None:
        if not _SEED.fullmatch(seed):
            raise BadInput(f"{seed[:40]!r} is not a seed. Give a number, or what a finding printed.")
        self.seed = seed
        self.has_standbys = seed.startswith("s")
        self.random = None if seed.startswith("x") else random.Random(seed)
        self._rate = self.random.choice((0.05, 0.1, 0.2, 0.35)) if self.random else 0
        pairs = [] if self.random else [pair.split(".") for pair in seed[1:].split("-") if pair]
        self._scripted = {int(index): int(option) for index, option in pairs}
        self._widths: list[int] = []
        self._troubles = 0
        self._is_calm = False

    def choose[T](self, options: Sequence[T], weight: float = 1) -> T:
        """The first option is what happens when all is well."""
        if self._is_calm:
            return options[0]
        index = len(self._widths)
        self._widths.append(len(options))
        if self.random is None:
            return options[self._scripted.get(index, 0) % len(options)]
        if len(options) > 1 and self._troubles < _MOST_TROUBLES and self.random.random() < self._rate * weight:
            self._troubles += 1
            return self.random.choice(options[1:])
        return options[0]

    def pick[T](self, options: Sequence[T]) -> T:
        """Among the forms of a trouble that has been chosen, or of a setting. At random, each is as likely."""
        return self.random.choice(options) if self.random else self.choose(options)

    def spread_over(self, runs: int) -> None:
        """Lest the first moments of several runs use up all the trouble."""
        self._rate /= runs

    def calm(self) -> None:
        """No more trouble, and no more choices to explore."""
        self._is_calm = True

    def with_one_more_trouble(self) -> Iterator[str]:
        """The seeds that repeat this schedule, and then depart from it once more."""
        start = self.seed + "-" if self._scripted else self.seed
        for index in range(max(self._scripted, default=-1) + 1, len(self._widths)):
            yield from (f"{start}{index}.{option}" for option in range(1, self._widths[index]))
