"""Counts and durations that become metrics once the work that they count has committed."""

from collections import defaultdict

Series = tuple[str, ...]
"""A metric's name without `sagabus_`, then its label values."""


class Tally:
    def __init__(self) -> None:
        self.counts: defaultdict[Series, int] = defaultdict(int)
        self.seconds: defaultdict[Series, list[float]] = defaultdict(list)

    def take(self) -> Tally:
        """Move all that is counted so far into a new one."""
        taken = Tally()
        taken.counts, self.counts = self.counts, taken.counts
        taken.seconds, self.seconds = self.seconds, taken.seconds
        return taken
