"""The benchmarks' own logic: the load that they offer, what they check, and how they judge."""

import asyncio
import itertools
import statistics
import time
import venv

import pytest

from benchmarks import builds, cases, common, report
from benchmarks.order import local
from benchmarks.order.messages import Order, PlaceOrder
from benchmarks.peers.install import ROOT, UnavailableError
from sagabus.testing import Sandbox


async def answer(order):
    async def call(name):
        return common.handle(name, order, LookupError)

    return await common.saga(call, LookupError)


def test_arrivals_are_random_at_their_rate_and_the_same_for_one_seed():
    times = common.arrivals(250, 20_000, seed=1)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert (statistics.mean(gaps), statistics.stdev(gaps)) == pytest.approx((1 / 250, 1 / 250), rel=0.05)
    assert times == common.arrivals(250, 20_000, seed=1) != common.arrivals(250, 20_000, seed=2)


async def test_arrivals_do_not_wait_for_earlier_runs():
    everyone = asyncio.Barrier(10)

    async def run_saga(order):
        await everyone.wait()
        return await answer(order)

    samples = await common.open_loop(run_saga, range(10), common.arrivals(1000, 10, seed=1))
    assert [status for status, _ in samples] == ["completed"] * 9 + ["compensated"]


async def test_a_run_is_timed_from_when_it_was_due_and_not_from_when_it_was_sent():
    an_hour_ago = -3600
    ((_, seconds),) = await common.open_loop(answer, range(1), [an_hour_ago])
    assert seconds >= 3600


async def test_no_run_is_sent_before_it_is_due():
    times, sent, began = common.arrivals(2000, 50, seed=1), [], time.perf_counter()

    async def run_saga(order):
        sent.append(time.perf_counter() - began)
        return await answer(order)

    await common.open_loop(run_saga, range(50), times)
    assert all(at >= due for at, due in zip(sent, times, strict=True))


async def test_a_wrong_outcome_ends_the_measurement():
    async def always_completes(order):
        return await answer(order | {"shippable": True})

    with pytest.raises(RuntimeError, match="order-00000009"):
        await common.open_loop(always_completes, range(10), [0] * 10)


def test_percentiles_are_by_rank():
    assert common.percentiles([("", n / 1000) for n in range(200, 0, -1)]) == {"p50_ms": 100, "p99_ms": 198}


def test_the_local_saga_does_the_work_of_the_peers():
    with Sandbox(local.order) as box:
        starts = (PlaceOrder(order=Order(**common.make_order(number))) for number in (8, 9))
        shipped, refused = (box.result(box.start(start, start.order.order_id)) for start in starts)
    assert shipped.result == ["reserve", "charge", "ship"]
    assert (refused.status, refused.cause.step) == ("compensated", "ship")


def result(top=1, **p99_by_rate):
    at = {rate.removeprefix("at"): {"p50_ms": 1, "p99_ms": p99} for rate, p99 in p99_by_rate.items()}
    return {"version": "1", "runs_per_s": top, "at": at}


def verdicts(rounds):
    return {each["title"]: (each["ratio"], each["met"]) for each in report.summarise(rounds)["targets"]}


def test_throughput_must_reach_its_target_and_latency_must_not_pass_it():
    ours = [result(900, at100=30), result(5000, at100=10), result(100, at100=99)]
    rounds = {"sagabus-remote": ours, "restate-remote": [result(100, at100=20)] * 3}
    assert verdicts(rounds) == {
        "Remote, neither syncs: top": (9, False),
        "Remote, neither syncs: p50 at 100": (1, True),
        "Remote, neither syncs: p99 at 100": (1.5, False),
    }
    assert "1 met of 3 measured" in report.tables(report.summarise(rounds))


@pytest.mark.parametrize(("ours", "theirs", "met"), [(100, 10, True), (101, 10, False), (200, 50, True)])
def test_either_bound_will_do_at_a_thousand_a_second(ours, theirs, met):
    rounds = {"sagabus-remote": [result(at1000=ours)], "restate-remote": [result(at100=theirs)]}
    assert verdicts(rounds)["Remote, neither syncs: p99 at 1000, theirs at 100"] == (ours / theirs, met)


def test_a_shape_is_set_beside_its_plain_case_of_the_same_round():
    rounds = {"ten-sagas": [result(90), result(180), result(100)], "one-saga": [result(100), result(200), result(400)]}
    assert verdicts(rounds) == {"ten-sagas beside one-saga": (0.9, True)}


def test_every_target_is_measured_by_default():
    assert {name for target in report.TARGETS for name in (target.ours, target.theirs)} == set(cases.DEFAULT)


def test_cases_are_chosen_by_name_group_or_pattern():
    assert cases.choose(["sagabus-remote*"]) == ["sagabus-remote", "sagabus-remote-fsync"]
    assert cases.choose(["ten-sagas", "local"]) == ["restate-local", "sagabus-local", "one-saga", "ten-sagas"]
    with pytest.raises(ValueError, match="'remot' names no case"):
        cases.choose(["remot"])


def test_only_a_change_of_the_source_calls_for_a_new_install(tmp_path):
    def after_writing(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(len(seen)))
        seen.append(builds.fingerprint(tmp_path))
        return seen[-1] != seen[-2]

    seen = [builds.fingerprint(tmp_path)]
    assert all(map(after_writing, ["sagabus/a/b.py", "sagabus/a/b.py", "pyproject.toml", "hatch_build.py"]))
    assert not any(map(after_writing, ["docs/a.md", "benchmarks/a.py", "sagabus/__pycache__/a.pyc"]))


def test_only_the_installed_sagabus_is_measured(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    python, (packages,) = tmp_path / "bin" / "python", tmp_path.glob("lib/*/site-packages")
    for name, text in {"sagabus/__init__.py": "", "sagabus-7.dist-info/METADATA": "Name: sagabus\nVersion: 7"}.items():
        (packages / name).parent.mkdir()
        (packages / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(ROOT)
    with builds.apart() as popen:
        assert builds.describe(python, popen) == "sagabus 7, NOT compiled"
        (packages / "sagabus" / "engine.so").touch()
        assert builds.describe(python, popen).startswith("sagabus 7, compiled")
        with pytest.raises(UnavailableError, match="not from its own venv"):
            builds.describe(python, popen | {"cwd": ROOT})
