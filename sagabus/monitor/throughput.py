"""One saga's starts, ends and run durations by the second, for the last hour."""

from collections import Counter
from collections.abc import MutableMapping
from math import ceil, exp2, log2
from typing import Any

HISTORY_SECONDS = 3600
POINTS = 60

_EVENTS = ("started", "completed", "compensated", "partial")
_UNKNOWN: dict[str, int | None] = dict.fromkeys((*_EVENTS, "p50", "p99"))
# Durations are counted in bins, each 9% wider than the last.
_BINS_PER_DOUBLING = 8


class Throughput:
    """A second's row counts events under their names, and durations under the numbers of their bins."""

    def __init__(self, table: MutableMapping[str, Any], saga: str) -> None:
        self._table = table
        self._prefix = f"second/{saga}/"
        self._seconds = {int(key.removeprefix(self._prefix)) for key in table if key.startswith(self._prefix)}
        self._oldest = 0

    def count(self, event: str, at: int, duration: int | None = None) -> None:
        if (second := at // 1000) < self._oldest:
            return
        key = f"{self._prefix}{second}"
        row = self._table.get(key) or {}
        row[event] = row.get(event, 0) + 1
        if duration is not None:
            bin = str(ceil(_BINS_PER_DOUBLING * log2(max(1, duration))))
            row[bin] = row.get(bin, 0) + 1
        self._table[key] = row
        self._seconds.add(second)

    def forget(self, now: int) -> None:
        self._oldest = now // 1000 - HISTORY_SECONDS
        for second in [second for second in self._seconds if second < self._oldest]:
            self._seconds.remove(second)
            del self._table[f"{self._prefix}{second}"]

    def series(self, now: int, seconds: int, known_until: int) -> dict[str, Any]:
        """Counts and percentiles for each of `POINTS` whole intervals before now, and for all of them.

        An interval that ends after `known_until` has None for each figure: that nothing was read is not a count of 0.
        """
        width = ceil(seconds / POINTS)
        first = (now // 1000 // width - POINTS) * width
        known = max(0, min(POINTS, (known_until // 1000 - first) // width))
        sums: list[Counter[str]] = [Counter() for _ in range(known)]
        for second in self._seconds:
            if 0 <= (index := (second - first) // width) < known:
                sums[index].update(self._table[f"{self._prefix}{second}"])
        figures = [*map(_figures, sums), *[_UNKNOWN] * (POINTS - known)]
        points = [{"at": 1000 * (first + index * width), **each} for index, each in enumerate(figures)]
        return {"interval": width, "points": points, "total": _figures(sum(sums, Counter())) if sums else _UNKNOWN}


def _figures(counts: Counter[str]) -> dict[str, int | None]:
    bins = sorted((int(name), count) for name, count in counts.items() if name not in _EVENTS)
    return {event: counts[event] for event in _EVENTS} | {"p50": _percentile(bins, 50), "p99": _percentile(bins, 99)}


def _percentile(bins: list[tuple[int, int]], percent: int) -> int | None:
    left = sum(count for _, count in bins) * percent / 100
    for bin, count in bins:
        if (left := left - count) <= 0:
            return round(exp2(bin / _BINS_PER_DOUBLING))
    return None
