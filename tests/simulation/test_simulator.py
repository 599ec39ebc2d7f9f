"""The simulator finds nothing in the product as it is, and finds each rule that is broken on purpose."""

import pytest

from sagabus import Saga
from sagabus.engine import answers, ending, outcomes, rollback, view
from sagabus.engine.turn import Turn, cause_of
from sagabus.participant import answering
from sagabus.participant.answering import Answering
from sagabus.participant.backlog import Backlog
from sagabus.participant.call import Call
from sagabus.testing import simulate
from sagabus.tracker import local
from sagabus.tracker.barrier import Barrier
from sagabus.worker import fencing, takeover
from sagabus.worker.timers import Timers
from tests.simulation.plans import messages, sends, start_of
from tests.simulation.sweep import try_plan


@pytest.mark.parametrize("plan", range(40))
def test_random_plans_hold_under_random_schedules(plan):
    try_plan(plan).check()


@pytest.mark.parametrize(
    ("plan", "seed"), [(386, "7732"), (496, "9928"), (1276, "25524"), (1984, "39694"), (2414, "48286"), (3243, "64875")]
)
def test_rare_schedules_hold(plan, seed):
    """A run that expires as it finishes; a crash after a command and its compensation; awkward repairs."""
    try_plan(plan, seed).check()


def fence_only_an_open_transaction(patch):
    async def fence(log, state, harmless, check):
        if (end := await log.stable_end(state)) == (await log.ends([state]))[state]:
            harmless.add(await fencing.writer_named(log, state, end))
        return await fencing.fence(log, state, harmless, check)

    patch.setattr(takeover, "fence", fence)


def trust_every_failure(patch):
    failed = answers.failed

    def trusting(turn, operation, item, failure, answer, is_uncertain, is_handled):
        operation.has_erred = False
        failed(turn, operation, item, failure, answer, False, is_handled)

    patch.setattr(answers, "failed", trusting)


def trust_a_local_step_after_a_crash(patch):
    place = local._Functions._place

    def trusting(self, job):
        job.envelope.suspect = False
        return place(self, job)

    patch.setattr(local._Functions, "_place", trusting)


def assume_that_unknown_means_no(patch):
    back_off = outcomes.back_off

    def assuming(turn, operation, delay, type_name, why):
        if delay is not None or operation.kind != "command" or turn.run.phase == "past pivot":
            return back_off(turn, operation, delay, type_name, why)
        outcomes.end(turn, operation, "unknown", None, cause_of("error", operation.step, why))

    patch.setattr(outcomes, "back_off", assuming)


def time_out_while_behind(patch):
    patch.setattr(Timers, "_has_passed", lambda self, ends: True)


def let_compensations_overtake(patch):
    def finish(self, job):
        self._unsaved.pop(job, None)
        if job.row:
            self._table.delete(job.row)

    patch.setattr(Backlog, "_append", lambda self, job: True)
    patch.setattr(Backlog, "finish", finish)


def undo_what_never_happened(patch):
    patch.setattr(Call, "has_nothing_to_undo", lambda self: False)


def forget_the_original_answer(patch):
    mark_undone = Answering._mark_undone
    patch.setattr(
        Answering, "_mark_undone", lambda self, job: type(found := mark_undone(self, job))(found.transaction_id, None)
    )


def retry_a_declined_pivot_regardless(patch):
    patch.setattr(Turn, "is_pivot_declined", lambda self: False)


def take_no_record_for_no_effect(patch):
    patch.setattr(rollback, "succeeded_late", lambda *_: None)
    patch.setattr(Call, "_check_remembered", lambda self: None)


def drop_late_successes(patch):
    patch.setattr(rollback, "succeeded_late", lambda *_: None)


def keep_the_deadline_of_an_ended_run(patch):
    end = ending.end

    def keeping(turn):
        deadline = turn.run.deadline
        end(turn)
        turn.run.deadline = deadline

    patch.setattr(ending, "end", keeping)


def time_out_without_the_barrier(patch):
    def holds_back(self, time, read_until):
        self.passed = read_until
        return False

    patch.setattr(Barrier, "holds_back", holds_back)


def undo_an_event_for_each_saga(patch):
    patch.setattr(answering, "shared_id", lambda table, key, own_id, *_: own_id)


def repair_whatever_is_there(patch):
    patch.setattr(view, "revision", lambda run: "any")


@pytest.mark.uncompiled
def test_the_deadline_of_an_ended_run_does_not_wake_it_while_a_late_event_is_undone(monkeypatch):
    m, saga = messages(1), Saga("saga0", version="1.0.0", start=start_of(0), deadline=50)
    waited = saga.wait(m.seen, timeout=30, compensate=sends(m.undo))
    saga.sleep(5, after=waited.failed)
    simulate(saga, seed=range(200)).check()
    keep_the_deadline_of_an_ended_run(monkeypatch)
    assert "it has no deadline" in simulate(saga, seed=range(200)).finding.problem


@pytest.mark.uncompiled
def test_a_late_answer_whose_record_has_expired_is_found_if_it_is_taken_for_no_effect(monkeypatch):
    """It takes several troubles in a row, so this tries schedules of one plan that has such a step.

    The search begins at a seed where it has succeeded, to be quick.
    """
    with monkeypatch.context() as patch:
        take_no_record_for_no_effect(patch)
        finding = try_plan(27, range(623, 5000)).finding
    assert finding.problem.endswith("was never undone.")
    try_plan(27, finding.seed).check()


# Each search begins at a plan where it has succeeded, to be quick. It goes on from there if the draws change.
@pytest.mark.uncompiled
@pytest.mark.parametrize(
    ("sabotage", "symptom", "first"),
    [
        (fence_only_an_open_transaction, "announced its end 2 times", 10),
        (trust_every_failure, "was never undone", 13),
        (trust_a_local_step_after_a_crash, "was never undone", 237),
        (assume_that_unknown_means_no, "cannot be undone", 2),
        (time_out_while_behind, "answered in time", 3),
        (let_compensations_overtake, "ran after its compensation", 3),
        (undo_what_never_happened, "was run without one", 21),
        (forget_the_original_answer, "was not given the answer", 0),
        (retry_a_declined_pivot_regardless, "after a cancel had been accepted", 10),
        (retry_a_declined_pivot_regardless, "again after the deadline", 801),
        (drop_late_successes, "returned None when the outcome was unknown", 1),
        (time_out_without_the_barrier, "answered in time", 54),
        (time_out_without_the_barrier, "its event had come in time", 23),
        (undo_an_event_for_each_saga, "was undone 2 times", 30),
        (repair_whatever_is_there, "resolve by operator-1 was carried out on a run that had moved on", 39),
    ],
)
def test_a_broken_rule_is_found_and_its_seed_repeats_it(sabotage, symptom, first, monkeypatch):
    with monkeypatch.context() as patch:
        sabotage(patch)
        findings = ((plan, try_plan(plan).finding) for plan in range(first, first + 300))
        plan, finding = next((plan, found) for plan, found in findings if found and symptom in found.problem)
        assert try_plan(plan, finding.seed).finding == finding
    try_plan(plan, finding.seed).check()
