"""Standbys and handovers hold under trouble, and the simulator finds each of their safeguards missing."""

import asyncio
from collections import Counter

import pytest

from sagabus import Saga
from sagabus.log.memory.log import MemoryMembership, MemoryWriter
from sagabus.testing import simulate
from sagabus.worker import fencing, takeover
from sagabus.worker.replay import Replay
from sagabus.worker.restore import restore
from sagabus.worker.standby import Standby
from tests.simulation.plans import messages, sends, start_of
from tests.simulation.sweep import try_plan

SITUATIONS = {
    "process joined",
    "warm standby took over in turn",
    "warm standby took over after a crash",
    "standby crashes in its warm-up",
    "standby took over in its warm-up",
    "standby falls behind until compaction has overtaken it",
    "standby is down until compaction has overtaken it",
    "standby missed a tombstone, and stayed one",
    "standby missed a row's earlier value, and stayed one",
    "standby took over having missed a tombstone",
    "standby took over having missed a row's earlier value",
    "standby took over behind a deposed leader",
}


def short_lived():
    """Its runs are soon deleted."""
    m, saga = messages(1), Saga("saga0", version="1.0.0", start=start_of(0), retention=3600)
    saga.step(sends(m.do), name="do", compensate=sends(m.undo), timeout=30)
    saga.sleep(5)
    return saga


def try_seeds(numbers):
    return simulate(short_lived(), seed=[f"s{number}" for number in numbers])


def test_random_plans_hold_and_every_situation_arises():
    reports = [try_seeds(range(120))]
    for plan in range(8):
        seeds = [f"s{20 * plan + number}" for number in range(2)]
        reports.append(try_plan(plan, seeds, tears=plan == 1, contended=plan % 4 == 3))
    for report in reports:
        report.check()
    assert not SITUATIONS - sum((report.situations for report in reports), Counter()).keys()


def test_a_users_saga_meets_standbys_without_asking():
    report = simulate(short_lived(), schedules=20)
    report.check()
    assert report.situations["process joined"]


def trust_the_standby(patch):
    async def trusting(log, state, store, *args):
        if store.is_new():
            return await restore(log, state, store, *args)
        return await fencing.last_checkpoint(log, state, await log.stable_end(state))

    patch.setattr(takeover, "restore", trusting)


def count_no_rows(patch):
    patch.setattr(Replay, "counts", lambda self: (0, 0))


def trust_any_leader(patch):
    patch.setattr(MemoryWriter, "expect", lambda *_: None)


def stop_following_after_an_error(patch):
    async def follow_once(self):
        try:
            await self._follow()
        except Exception as error:
            self._note_failure(error)
        await asyncio.Future()

    patch.setattr(Standby, "_follow_again_and_again", follow_once)


def keep_quiet_when_warm(patch):
    patch.setattr(MemoryMembership, "stand_by", lambda *_: None)


# Each search begins at a seed where it has succeeded, to be quick. It goes on from there if the draws change.
BROKEN = [
    (trust_the_standby, "over, and its table lacks the last commit", "standby", 13),
    (count_no_rows, "over, and its table has the row", "has missed a tombstone", 116),
    (count_no_rows, "counts as warm, and its table has the row", "has missed a tombstone", 25),
    (trust_any_leader, "over, and its table lacks the last commit", "reads from a deposed leader", 34),
    (stop_following_after_an_error, "is warming after all trouble has stopped", "has missed a tombstone", 63),
    (keep_quiet_when_warm, "is not ready after all trouble has stopped", "is joined by a second process", 0),
]


@pytest.mark.uncompiled
@pytest.mark.parametrize(("sabotage", "symptom", "cause", "first"), BROKEN)
def test_a_missing_safeguard_is_found_and_its_seed_repeats_it(sabotage, symptom, cause, first, monkeypatch):
    with monkeypatch.context() as patch:
        sabotage(patch)
        findings = (try_seeds([number]).finding for number in range(first, first + 500))
        finding = next(each for each in findings if each and symptom in each.problem and cause in str(each.timeline))
        assert simulate(short_lived(), seed=finding.seed).finding == finding
    simulate(short_lived(), seed=finding.seed).check()
