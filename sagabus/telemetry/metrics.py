"""The metrics of a process. Work is tallied in plain dicts, and counted here only once it has committed."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from sagabus.tally import Series, Tally

COUNTERS = {
    "runs_started": ("Runs started.", "saga"),
    "runs_ended": ("Runs ended.", "saga", "status"),
    "compensations": ("Compensations sent, not counting their retries.", "saga", "step"),
    "retries": ("Commands and compensations tried again after an error or a failure.", "saga", "step"),
    "resends": ("Commands and compensations sent again after a silence.", "saga", "step"),
    "early_events_expired": ("Events that were held for a run that never started.", "saga"),
    "unmatched_events_expired": ("Events that were held for a value that no run claimed.", "saga"),
    "schedule_times": ("Times of schedules, which started a run or were too old to.", "saga", "outcome"),
    "messages_handled": ("Calls of a handler.", "participant", "type", "outcome"),
    "dead_letters": ("Records written to the dead-letter topic.", "service"),
    "input_lost": ("Offsets that retention deleted before they were read.", "service"),
    "partition_restarts": ("Partitions started again after an error.", "service"),
    "loop_held_seconds": ("Time for which code has held the event loop without awaiting.", "holder"),
}
GAUGES = {
    "runs": ("Stored runs, ended ones included until they expire.", "saga", "status"),
    "runs_overdue": ("Runs with a step that has been silent for too long.", "saga"),
    "schedules": ("Schedules that are set.", "saga"),
    "unmatched_events": ("Events that are held until a run claims their value.", "saga"),
    "lock_keys_held": ("Keys that a run holds.", "lock"),
    "lock_waiters": ("Runs that wait for a key.", "lock"),
    "limit_waiting": ("Calls that wait for a limit.", "participant", "handler"),
    "input_lag": ("Input offsets not yet read.", "service"),
    "restore_remaining": ("Offsets of the state topic still to replay.", "service"),
    "partitions_owned": ("Partitions that this process serves.", "service"),
    "standby": ("1 for a copy of a partition that another process serves.", "service", "partition", "state"),
    "standby_lag": ("Offsets of the state topic that standbys have yet to read.", "service"),
    "outbox_held_rows": ("Outbox rows that cannot be sent, and those that wait behind them.", "service"),
    "outbox_unread_seconds": ("Since the outbox's relay last read its table.", "service"),
    "partition_stalled": ("1 for a partition that makes no progress.", "service", "partition", "reason"),
    "handlers_slow": ("Calls of a handler that have been at work for over 30 s.", "participant", "handler"),
    "loop_blocked_seconds": ("How long the event loop has been held without a break.",),
    "ready": ("1 while the service is in its group and serves all its partitions.", "service"),
}
HISTOGRAMS = {
    "run_duration_seconds": ("From a run's start to its end.", "saga"),
    "step_duration_seconds": ("From a step's start to its outcome.", "saga", "step"),
    "handler_duration_seconds": ("One call of a handler.", "participant", "type"),
    "commit_duration_seconds": ("One Kafka transaction.", "service"),
}
BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600, 86400)


class Metrics(Collector):
    def __init__(self) -> None:
        self.counts: defaultdict[Series, int] = defaultdict(int)
        self.gauges: list[Callable[[], Iterable[tuple[Series, float]]]] = []
        """Each is asked at a scrape, and values of one series are added up. One may also yield a counter's total."""
        self._buckets: defaultdict[Series, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
        self._sums: defaultdict[Series, float] = defaultdict(float)
        self._unsorted: defaultdict[Series, list[float]] = defaultdict(list)

    def add(self, tally: Tally) -> None:
        for series, count in tally.counts.items():
            self.counts[series] += count
        for series, seconds in tally.seconds.items():
            unsorted = self._unsorted[series]
            unsorted += seconds
            if len(unsorted) > 1000:
                self._sort_into_buckets(series)

    def collect(self) -> Iterator[Metric]:
        for series in list(self._unsorted):
            self._sort_into_buckets(series)
        gauges: defaultdict[Series, float] = defaultdict(float)
        for source in self.gauges:
            for series, value in source():
                gauges[series] += value
        families: dict[str, Any] = {
            name: family(f"sagabus_{name}", help, labels=labels)
            for family, table in (
                (CounterMetricFamily, COUNTERS),
                (GaugeMetricFamily, GAUGES),
                (HistogramMetricFamily, HISTOGRAMS),
            )
            for name, (help, *labels) in table.items()
        }
        for (name, *labels), value in (*self.counts.items(), *gauges.items()):
            families[name].add_metric(labels, value)
        for series, counts in self._buckets.items():
            bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
            families[series[0]].add_metric(series[1:], list(zip(bounds, counts, strict=True)), self._sums[series])
        yield from (family for family in families.values() if family.samples)

    def _sort_into_buckets(self, series: Series) -> None:
        seconds, counts = sorted(self._unsorted.pop(series)), self._buckets[series]
        for index, bound in enumerate(BUCKETS):
            counts[index] += bisect_right(seconds, bound)
        counts[-1] += len(seconds)
        self._sums[series] += sum(seconds)
