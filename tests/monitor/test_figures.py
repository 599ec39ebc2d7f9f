from unittest.mock import Mock

import pytest

from sagabus.log.meta import Meta
from sagabus.monitor import progress
from sagabus.monitor.graphs import Graphs
from sagabus.monitor.hub import BACKLOG, Hub, Overflow
from sagabus.monitor.throughput import HISTORY_SECONDS, Throughput
from sagabus.wire.requests import RunSummary

NOW = 1_800_000_000_000


def test_throughput_is_counted_by_interval_and_survives_in_the_table():
    table = {}
    throughput = Throughput(table, "checkout")
    throughput.count("started", NOW - 300_000)
    throughput.count("started", NOW - 300_001)
    for duration in range(1, 1001):
        throughput.count("compensated" if duration % 10 == 0 else "completed", NOW - 1, duration)

    series = Throughput(table, "checkout").series(NOW, 300, NOW)
    first, last, total = series["points"][0], series["points"][-1], series["total"]
    assert (series["interval"], first["at"], first["started"], first["p50"]) == (5, NOW - 300_000, 1, None)
    assert (last["completed"], last["compensated"], total["started"]) == (900, 100, 1)
    assert 500 <= total["p50"] <= 500 * 1.091
    assert 990 <= total["p99"] <= 990 * 1.091


def test_what_the_table_has_not_reached_is_no_count_of_zero():
    throughput = Throughput({}, "checkout")
    throughput.count("started", NOW - 30_000)
    series = throughput.series(NOW, 60, NOW - 19_500)
    assert [point["started"] for point in series["points"]] == [0] * 30 + [1] + [0] * 9 + [None] * 20
    assert (series["total"]["started"], throughput.series(NOW, 60, 0)["total"]["started"]) == (1, None)


def test_throughput_older_than_the_history_leaves_the_table_for_good():
    table = {}
    throughput = Throughput(table, "checkout")
    throughput.count("started", NOW)
    throughput.forget(NOW + 1000 * (HISTORY_SECONDS + 1))
    throughput.count("started", NOW)
    assert table == {}


async def test_a_slow_subscriber_is_told_of_its_gap_and_a_quick_one_misses_nothing():
    hub = Hub()
    runs = [RunSummary(saga="s", process_id=str(n), version="1.0.0", status="running", started=1) for n in range(1000)]
    with hub.subscribe(lambda _: True) as slow, hub.subscribe(lambda _: True) as quick:
        changes = quick.changes()
        for _ in range(BACKLOG // len(runs) + 1):
            hub.publish(runs)
            assert [await anext(changes) for _ in runs] == runs
        with pytest.raises(Overflow):
            await anext(slow.changes())


def test_the_graphs_follow_a_deploy():
    def plan(version):
        return {"kind": "plan", "version": version, "graph": {"start": f"shop.place-{version}", "steps": {}}}

    meta = Meta(Mock(), "checkout")
    graphs = Graphs(meta)
    assert graphs.newest_first() == []
    meta.facts = [plan("1.9.0")]
    assert graphs.newest_first() is graphs.newest_first()
    meta.facts = [*meta.facts, plan("1.10.0")]
    assert [graph["start"] for graph in graphs.newest_first()] == ["shop.place-1.10.0", "shop.place-1.9.0"]


def progress_of(monkeypatch, *changes):
    """After one run has been written with each of these."""
    fields = {"saga": "s", "process_id": "p", "version": "1.0.0", "status": "running", "started": NOW - 1000}
    summaries = iter([RunSummary(**fields | change) for change in changes])
    monkeypatch.setattr(progress, "read_head", Mock())
    monkeypatch.setattr(progress, "view", Mock(progress=lambda *_: next(summaries), overdue_steps=lambda _: []))
    made = progress.Progress({}, "s", 10)
    for offset in range(len(changes)):
        made._update("p", b"a row", 0, offset)
    return made


def test_a_scheduled_run_is_counted_as_started_only_when_it_starts(monkeypatch):
    waiting = [{"status": "scheduled"}, {"status": "scheduled", "paused": True}]
    for changes, started in (waiting, 0), ([*waiting, {}, {"steps": ["a"]}], 1):
        assert progress_of(monkeypatch, *changes).throughput.series(NOW, 60, NOW)["total"]["started"] == started


def test_a_run_that_is_overdue_and_failing_is_counted_as_both(monkeypatch):
    both = progress_of(monkeypatch, {"failing": True}, {"failing": True, "overdue": True})
    assert (both.counts["overdue"], both.troubled("failing")) == (1, 1)
