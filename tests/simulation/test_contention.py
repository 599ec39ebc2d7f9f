"""The simulator on locks, correlated waits, schedules and limits: it finds nothing, but each rule that is broken."""

from collections import Counter
from uuid import UUID

import pytest
from pydantic import BaseModel

from sagabus import Command, Event, Limit, Lock, Participant, RetryLater, Saga
from sagabus.claims.keeper import Keeper
from sagabus.claims.rows import KeyRows
from sagabus.engine import claims, correlation, ending, engine, locks, rollback, timers
from sagabus.participant import answering
from sagabus.participant.limiter import Permit, Units
from sagabus.participant.shares import Sharing
from sagabus.testing import simulate
from sagabus.tracker import correlation as routing
from sagabus.tracker import schedules
from sagabus.tracker.correlation import Correlation
from sagabus.tracker.schedules import Schedules
from sagabus.worker.timers import Timers
from tests.simulation.contended import LOCKS, drawn, webhooks
from tests.simulation.plans import messages, sends, start_of, typed
from tests.simulation.sweep import try_plan

M, PROVIDER = messages(1), webhooks(1)


def saga_at(depth):
    return Saga(f"saga{depth}", version="1.0.0", start=start_of(depth))


def locking(timeout=None, depth=0):
    saga = saga_at(depth)
    saga.lock(LOCKS[0], drawn(0, lambda rng: rng.choice([["a"], ["a", "b"], ["b"]]), list[str]), timeout=timeout)
    saga.step(sends(M.do), name="do", compensate=sends(M.undo))
    saga.sleep(5)
    return [saga]


def hurried():
    return locking(timeout=8)


def nested():
    parent = saga_at(0)
    parent.step(sends(start_of(1)), name="child")
    parent.wait(M.seen, fails_on=M.refused, timeout=30)
    return [parent, *locking(depth=1)]


def correlated(values=10**9):
    saga, value = saga_at(0), drawn(0, lambda rng: f"v{rng.randrange(values)}", str)
    saga.sleep(1)
    saga.wait(PROVIDER.paid, key="reference", equals=value, timeout=30, compensate=sends(M.undo))
    return [saga]


def rivals():
    return correlated(values=1)


def timed():
    saga = saga_at(0)
    saga.step(sends(M.do), name="do", compensate=sends(M.undo))
    return [saga]


def limited():
    saga, left = saga_at(0), Participant("left")
    saga.step(sends(M.do, 2), name="do", read_only=True)

    async def do(command):
        return M.did()

    left.handle(typed(do, M.did, command=M.do), limit=Limit(at_once=1, per_second=2))
    return [saga, left]


def grant_a_key_that_is_held(patch):
    patch.setattr(Keeper, "_claim", lambda self, row, claimant, request: self._grant(row, claimant))


def release_before_compensating(patch):
    begin = rollback.begin
    patch.setattr(rollback, "begin", lambda turn: (ending._give_keys_back(turn), begin(turn)))


def keep_keys_after_the_end(patch):
    patch.setattr(ending, "_give_keys_back", lambda turn: None)


def keep_the_keys_of_a_failed_step(patch):
    def withdraw(turn, step):
        if claims.awaited(turn.run, step):
            turn.run.claims = ()

    patch.setattr(claims, "withdraw", withdraw)


def serve_the_last_first(patch):
    patch.setattr(KeyRows, "take_next", lambda self, row: self.leave(row, row.lists[0][1] or row.lists[1][1]))


def forget_the_queue(patch):
    patch.setattr(KeyRows, "join", lambda *_: None)
    patch.setattr(locks, "ask", lambda turn, operation, claim: claims.ask(turn, claim))


def undo_a_child_without_its_keys(patch):
    patch.setattr(locks, "retake", lambda turn: False)


def time_out_while_behind(patch):
    patch.setattr(Timers, "_has_passed", lambda self, ends: True)


def drop_early_events(patch):
    patch.setattr(Correlation, "_hold", lambda *_: None)


def drop_what_an_ended_run_is_given(patch):
    patch.setattr(Correlation, "send_back", lambda *_: None)


def take_all_values_for_one(patch):
    for module, name in (correlation, "business_key"), (correlation, "spelling"), (routing, "spelling"):
        patch.setattr(module, name, lambda *_: "any")


def pass_every_copy_on(patch):
    def deliver(self, row, holder, envelope):
        self._batch.table.delete(routing._name(row, envelope.identity()))
        self._forward(envelope, holder.process_id, f"run {holder.id} {row.scope}")

    patch.setattr(Correlation, "_deliver", deliver)


def ignore_releases(patch):
    receive = Keeper.receive
    patch.setattr(Keeper, "receive", lambda self, said: said.type == "sagabus.unclaim" or receive(self, said))


def time_out_without_a_probe(patch):
    patch.setattr(correlation, "probed_until", lambda turn, needed, until: until)


def take_no_late_events(patch):
    patch.setattr(correlation, "linger", lambda turn: None)


def crash_when_overdue(patch):
    patch.setattr(timers, "_overdue", lambda turn, operation: turn.run.operations["none"])


def start_twice(patch):
    start = Schedules._start
    patch.setattr(Schedules, "_start", lambda *args: (start(*args), start(*args)))


def skip_what_was_missed(patch):
    start = Schedules._start
    patch.setattr(Schedules, "_start", lambda self, name, row: row.next < self._batch.now() or start(self, name, row))


def ignore_the_cron_line(patch):
    times = schedules.times
    patch.setattr(schedules, "times", lambda cron, zone, after: times("* * * * *", zone, after))


def begin_at_once(patch):
    start = engine.Engine.start

    def starting(self, run, plan, envelope, *rest):
        envelope.headers.pop(engine.h.NOT_BEFORE, None)
        start(self, run, plan, envelope, *rest)

    patch.setattr(engine.Engine, "start", starting)


def give_each_process_the_whole_limit(patch):
    patch.setattr(Sharing, "_left_by_others", lambda self: self._limiter.capacity)
    patch.setattr(Sharing, "_target", lambda self, wants: (0, Units(*self._limiter.capacity)))


def count_no_beats(patch):
    patch.setattr(Permit, "begin", lambda self: None)


def retry_at_once(patch):
    patch.setattr(answering, "put_off_for", lambda error: 100 * isinstance(error, RetryLater))


# Each search begins at a seed where it has succeeded, to be quick. It goes on from there if the draws change.
BROKEN = [
    (grant_a_key_that_is_held, locking, "both held the key", 0),
    (release_before_compensating, locking, "both held the key", 11),
    (keep_keys_after_the_end, locking, "which has ended", 0),
    (keep_the_keys_of_a_failed_step, hurried, "is still held by", 42),
    (serve_the_last_first, locking, "before a run that had asked first", 0),
    (forget_the_queue, locking, "is starved", 0),
    (undo_a_child_without_its_keys, nested, "without having taken its keys again", 9),
    (time_out_while_behind, hurried, "its keys had been granted in time", 12),
    (drop_early_events, correlated, "it reached no run", 1),
    (drop_what_an_ended_run_is_given, rivals, "got it, and did nothing", 45),
    (take_all_values_for_one, correlated, "expects another value", 0),
    (grant_a_key_that_is_held, rivals, "was first to claim that value", 0),
    (pass_every_copy_on, rivals, "was taken 2 times", 5),
    (ignore_releases, rivals, "no run had a claim", 5),
    (time_out_without_a_probe, correlated, "had been published in time", 61),
    (take_no_late_events, correlated, "is left unmatched", 6),
    (crash_when_overdue, locking, "a fault in sagabus: KeyError", 1),
    (start_twice, timed, "was started 2 times", 6),
    (skip_what_was_missed, timed, "was never started", 22),
    (ignore_the_cron_line, timed, "had no such time", 13),
    (begin_at_once, timed, "before its delay had passed", 2),
    (retry_at_once, timed, "that its `RetryLater` had named", 1),
    (give_each_process_the_whole_limit, limited, "calls at once", 19),
    (count_no_beats, limited, "more often in a second", 0),
]


def try_seed(make, seed):
    return simulate(*make(), seed=seed, later=make is timed)


@pytest.mark.uncompiled
@pytest.mark.parametrize(("sabotage", "make", "symptom", "first"), BROKEN)
def test_a_broken_rule_is_found(sabotage, make, symptom, first, monkeypatch):
    with monkeypatch.context() as patch:
        sabotage(patch)
        findings = (try_seed(make, seed).finding for seed in range(first, first + 1000))
        finding = next(each for each in findings if each and symptom in each.problem)
    try_seed(make, finding.seed).check()


def test_random_plans_hold_and_their_runs_contend():
    situations = Counter()
    for plan in range(12):
        report = try_plan(plan, range(20 * plan, 20 * plan + 2), tears=plan % 4 == 1, contended=True)
        report.check()
        situations += report.situations
    assert situations.keys() >= {"run queued for a key", "limit at once reached", "scheduled time kept"}


@pytest.mark.parametrize(
    ("make", "situations"),
    [
        (nested, {"child took its keys again", "key passed on with others waiting", "step took several keys"}),
        (rivals, {"event came early", "event came late", "event repeated", "rival got stuck", "value used again"}),
    ],
)
def test_the_situations_that_matter_arise(make, situations):
    report = try_seed(make, range(12))
    report.check()
    assert report.situations.keys() >= situations


@pytest.mark.parametrize(("plan", "seed"), [(2622, "52455"), (2751, "55023"), (3413, "68275"), (3613, "72275")])
def test_schedules_that_the_long_sweep_has_found(plan, seed):
    try_plan(plan, seed, contended=True).check()


class Intent(BaseModel):
    id: UUID


class Buy(Command, type="buy.start"):
    order: int


class Opened(Event, type="psp.opened"):
    intent: UUID


class Open(Command[Opened], type="psp.open"): ...


class Captured(Event, type="psp.captured"):
    data: Intent | None = None


def test_a_users_saga_is_sent_the_value_that_it_waits_for():
    def order(start: Buy) -> int:
        return start.order

    def intent(opened: Opened) -> UUID:
        return opened.intent

    saga = Saga("buy", version="1.0.0", start=Buy)
    saga.lock(Lock("orders"), order)
    saga.step(sends(Open), name="do", read_only=True)
    saga.wait(Captured, key="data.id", equals=intent)
    assert simulate(saga, seed="x").statuses == {"completed": 1}
    simulate(saga, seed=range(5)).check()
