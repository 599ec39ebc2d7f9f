"""Locks: who gets a key, and when it is given back."""

from enum import Enum
from uuid import UUID

import pytest

from sagabus import START, Command, Lock, Refused, Saga
from sagabus.claims import keeper
from tests.cases.kit import DAY, ERR, HOUR, NO, OK, Approved, Desk, Rejected, problems, records, redeliver, step

ORDERS, STOCK = Lock("orders"), Lock("stock")


class Work(Command, type="job.work"):
    keys: list[str] = ["k"]


class Help(Command, type="aide.help"):
    keys: list[str] = ["k"]


def keys(start: Work) -> list[str]:
    return start.keys


def helper_keys(start: Help) -> list[str]:
    return start.keys


def job(**options):
    return Saga("job", version="1.0.0", start=Work, **options)


def gated(saga_options=None, **options):
    """It holds its keys until it is approved or rejected."""
    saga = job(**saga_options or {})
    saga.lock(ORDERS, keys, **options)
    step(saga, "a")
    saga.wait(Approved, fails_on=Rejected)
    return saga


def held(box, lock=ORDERS):
    return [(each.key, each.process_id, each.waiting) for each in box.wait(box.client.locks(lock))]


def test_runs_get_a_key_one_at_a_time_in_the_order_that_they_came(serve):
    box = serve(gated())
    runs = [box.start(Work(), name) for name in "zebra"]
    for number, run in enumerate(runs):
        assert held(box) == [("k", run.process_id, 4 - number)]
        assert len(box.desk.calls) == number + 1
        box.signal(run, Approved())
    assert held(box) == []


def test_a_waiting_run_names_the_holder_of_the_moment(serve):
    box = serve(gated())
    first, second, third = (box.start(Work(), name) for name in "abc")
    assert [(each.lock, each.key) for each in box.status(first).locks] == [("orders", "k")]
    (pending,) = box.status(third).pending
    assert (pending.kind, pending.lock, pending.key) == ("lock", "orders", "k")
    assert (pending.holder.saga, pending.holder.process_id, pending.holder.waiting) == ("job", "a", 2)
    box.signal(first, Approved())
    assert box.status(third).pending[0].holder.process_id == second.process_id


def test_the_key_is_held_through_compensations_and_by_a_stuck_run(serve):
    box = serve(gated(), undo_a=ERR)
    first, second = box.start(Work(), "a"), box.start(Work(), "b")
    box.signal(first, Rejected())
    box.advance(HOUR)
    assert (box.status(first).status, held(box)) == ("stuck", [("k", "a", 1)])
    assert box.status(second).overdue
    box.wait(first.resolve())
    assert held(box) == [("k", "b", 0)]


def test_waiting_sends_nothing(sandbox):
    box = sandbox(gated(), Desk().participant)
    for number in range(20):
        box.start(Work(), str(number))
    box.advance(DAY)
    assert len(records(box, "orders.commands")) == 20


def test_two_sagas_share_a_lock_by_its_name(serve):
    aide = Saga("aide", version="1.0.0", start=Help)
    aide.lock(Lock("orders"), helper_keys)
    box = serve(gated(), aide)
    first, second = box.start(Work(), "same"), box.start(Help(), "same")
    assert box.status(second).steps == ["orders"]
    box.signal(first, Approved())
    assert box.result(second).status == "completed"


@pytest.mark.parametrize("how", ["timeout", "cancel", "deadline", "resolve"])
def test_a_run_that_stops_waiting_keeps_none_of_its_keys(serve, how):
    def limit(start: Work) -> int:
        return 60 if len(start.keys) > 1 else DAY

    box = serve(gated({"deadline": limit} if how == "deadline" else {}, timeout=limit if how == "timeout" else None))
    holder, waiter, last = (
        box.start(Work(keys=["y"]), "a"),
        box.start(Work(keys=["y", "x"]), "b"),
        box.start(Work(keys=["y"]), "c"),
    )
    assert held(box) == [("x", "b", 0), ("y", "a", 2)]
    if how in ("cancel", "resolve"):
        box.wait(waiter.cancel() if how == "cancel" else waiter.resolve("failed"))
    outcome = box.result(waiter)
    assert outcome.cause.kind == {"cancel": "cancelled", "resolve": "failure"}.get(how, how)
    assert held(box) == [("y", "a", 1)]
    box.signal(holder, Approved())
    assert held(box) == [("y", last.process_id, 0)]


def test_a_timeout_can_take_the_failed_edge(serve):
    saga = job()
    lock = saga.lock(ORDERS, keys, timeout=5)
    saga.wait(Approved)
    step(saga, "busy", after=lock.failed)
    box = serve(saga)
    box.start(Work(), "a")
    assert box.result(box.start(Work(), "b")).status == "completed"
    assert (box.desk.calls, box.now) == (["busy"], 5)


def test_nobody_can_resolve_a_run_past_a_lock(serve):
    box = serve(gated())
    box.start(Work(), "a")
    with pytest.raises(Refused, match="two runs must never hold one"):
        box.wait(box.start(Work(), "b").resolve())


def test_keys_in_opposite_orders_do_not_deadlock(serve):
    saga = job()
    saga.lock(ORDERS, keys)
    saga.sleep(1)
    box = serve(saga)
    orders = ["xy", "yx", "yz", "zx", "zyx", "xx", ""] * 5
    runs = box.wait(box.client.start_many([Work(keys=list(each)) for each in orders]))
    assert {box.result(run, within=60).status for run in runs} == {"completed"}
    assert held(box) == []


def test_a_step_that_has_one_key_does_not_go_behind_those_that_came_after_it(serve):
    box = serve(gated())
    x, y = box.start(Work(keys=["x"]), "has x"), box.start(Work(keys=["y"]), "has y")
    box.start(Work(keys=["x", "y"]), "both")
    box.advance(1)
    box.start(Work(keys=["y"]), "later")
    box.signal(x, Approved())
    box.signal(y, Approved())
    assert held(box) == [("x", "both", 0), ("y", "both", 1)]


def test_a_run_that_reuses_a_process_id_is_another_holder(serve):
    box = serve(gated({"retention": 10}))
    box.signal(box.start(Work(), "a"), Approved())
    box.start(Work(), "b")
    box.advance(20)
    assert box.status(box.start(Work(), "a")).steps == ["orders"]


def test_holders_and_waiters_survive_a_crash(serve):
    box = serve(gated())
    first, *_ = (box.start(Work(), name) for name in "abc")
    box.crash()
    box.signal(first, Approved())
    assert held(box) == [("k", "b", 1)]


def test_a_claim_that_comes_again_after_its_run_has_ended_is_given_back(sandbox):
    box = sandbox(gated(), Desk().participant)
    box.signal(box.start(Work(), "a"), Approved())
    redeliver(box, "orders.commands", slice(1))
    assert held(box) == [] and box.dead_letters() == []


@pytest.mark.uncompiled
def test_a_full_queue_makes_a_run_stuck_until_there_is_room(serve, monkeypatch):
    monkeypatch.setattr(keeper, "MOST_WAITERS", 1)
    box = serve(gated())
    first, _, third = (box.start(Work(), name) for name in "abc")
    assert "is full. Its holder is 'a'" in box.status(third).stuck
    box.signal(first, Approved())
    box.advance(31)
    assert (box.status(third).status, held(box)) == ("running", [("k", "b", 1)])


class Colour(Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        (7, ["7"]),
        (Colour.RED, ["red"]),
        (UUID(int=0), [str(UUID(int=0))]),
        (("b", "a"), ["a", "b"]),
        ({1, 2}, ["1", "2"]),
        (map(str, [1, 2]), ["1", "2"]),
        ((n for n in [1]), ["1"]),
    ],
)
def test_keys_are_spelt_as_routing_keys(sandbox, returned, expected):
    saga = job()
    saga.lock(ORDERS, lambda start: returned)
    saga.wait(Approved)
    box = sandbox(saga)
    assert [each.key for each in box.status(box.start(Work())).locks] == expected


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        ("", "not empty"),
        (None, "not empty"),
        (["a", ""], "not empty"),
        ("a".lower, "Return text"),
        (b"a", "Return text"),
        (list(range(251)), "over the limit of 250"),
    ],
)
def test_a_bad_key_makes_the_run_stuck_and_takes_none(sandbox, returned, reason):
    saga = job()
    saga.lock(ORDERS, lambda start: returned)
    box = sandbox(saga)
    run = box.start(Work())
    assert reason in box.status(run).stuck and held(box) == []
    with pytest.raises(Refused, match="two runs must never hold one"):
        box.wait(run.resolve())


def family(parent_locks="before", children=("k",), **child_options):
    aide = Saga("aide", version="1.0.0", start=Help)
    aide.lock(ORDERS, helper_keys, **child_options)
    step(aide, "help")

    def delegate() -> list[Help]:
        return [Help(keys=[key]) for key in children]

    saga = job()
    if parent_locks == "before":
        saga.lock(ORDERS, keys)
    saga.step(delegate)
    if parent_locks == "after":
        saga.lock(ORDERS, keys)
    saga.wait(Approved, fails_on=Rejected)
    return saga, aide


def test_children_take_what_their_parent_holds_one_at_a_time_and_ahead_of_others(serve):
    saga, aide = family(children="kkk")
    box = serve(saga, aide, help=(10, OK))
    parent, outsider = box.start(Work(), "parent"), box.start(Help(), "outsider")
    box.advance(15)
    assert box.desk.times["help"] == [0, 10]
    box.advance(100)
    box.signal(parent, Approved())
    assert box.result(outsider).status == "completed"
    assert box.desk.times["help"] == [0, 10, 20, 115] and held(box) == []


def test_a_child_that_is_undone_takes_its_lock_again(serve):
    box = serve(*family(parent_locks=None), help=[OK, (100, OK)])
    parent = box.start(Work(), "parent")
    box.start(Help(), "outsider")
    box.signal(parent, Rejected())
    assert box.result(parent).status == "compensated"
    assert box.desk.times["undo_help"] == [100] and held(box) == []


def test_a_child_that_is_undone_takes_what_its_parent_has_locked_since(serve):
    assert "and before any child" in problems(*family(parent_locks="after"))[0]
    box = serve(*family(parent_locks="after", timeout=60))
    parent = box.start(Work(), "parent")
    box.signal(parent, Rejected())
    assert box.result(parent).status == "compensated" and held(box) == []


def test_a_child_that_cannot_get_its_lock_again_is_stuck_and_can_be_let_past(serve):
    box = serve(*family(parent_locks=None), help=[OK, (DAY, OK)])
    parent = box.start(Work(), "parent")
    box.start(Help(), "outsider")
    box.signal(parent, Rejected())
    box.advance(HOUR)
    (child,) = box.wait(box.client.page("aide", status="stuck")).runs
    assert 'Lock "orders" was not free' in child.stuck
    box.wait(box.client.resolve("aide", child.process_id))
    assert held(box) == [("k", "outsider", 0)] and box.result(parent).status == "compensated"


def test_a_parent_cannot_be_resolved_past_a_child_that_has_its_key(serve):
    box = serve(*family(), help=(DAY, OK))
    with pytest.raises(Refused, match="Repair the child instead"):
        box.wait(box.start(Work(), "parent").resolve())


def test_a_child_that_could_outlast_its_parent_does_not_share_its_key(serve):
    def delegate() -> Help:
        return Help()

    (saga := job()).lock(ORDERS, keys)
    saga.step(delegate, compensate=delegate, timeout=60)
    box = serve(saga, family()[1], help=(DAY, OK))
    box.start(Work(), "parent")
    assert held(box) == [("k", "parent", 1)]


def test_a_child_with_another_key_of_its_parents_lock_needs_a_timeout(serve):
    box = serve(*family(children=["other"]))
    box.start(Work(), "parent")
    (child,) = box.wait(box.client.page("aide")).runs
    assert "Let the parent take both keys, or give this step a `timeout`" in child.stuck

    box = serve(*family(children=["other"], timeout=60), help=NO)
    assert box.result(box.start(Work(), "parent")).cause.kind == "failure"


def test_locks_in_opposite_orders_are_refused_unless_one_step_has_a_timeout(sandbox):
    def pair(**options):
        saga, aide = job(), Saga("aide", version="1.0.0", start=Help)
        saga.lock(ORDERS, keys)
        saga.lock(STOCK, keys)
        aide.lock(STOCK, helper_keys)
        aide.lock(ORDERS, helper_keys, **options)
        return saga, aide

    (problem,) = problems(*pair())
    assert 'Saga "aide" 1.0.0: step "orders" waits for "orders" while it holds "stock"' in problem
    assert 'Saga "job" 1.0.0: step "stock" waits for "stock" while it holds "orders"' in problem
    sandbox(*pair(timeout=60))


def test_a_lock_cannot_have_the_name_of_a_service_that_the_saga_uses():
    (saga := job()).lock(Lock("desk"), keys)
    step(saga, "a")
    assert "Rename the lock" in problems(saga)[0]


def test_an_order_that_a_child_completes_is_refused():
    saga, aide = family(parent_locks=None)
    saga.lock(STOCK, keys)
    aide.lock(STOCK, helper_keys)
    assert "through its parent" in problems(saga, aide)[0]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"lock": ORDERS, "name": "again"}, 'Take all the keys of "orders" in one step'),
        ({"lock": ORDERS, "name": "again", "after": START, "timeout": 5}, "side by side"),
        ({"lock": STOCK, "after": START}, "Take the locks in one order"),
        ({"lock": "stock"}, 'Give a `Lock("name")`'),
        ({"lock": Lock("no spaces")}, "ASCII letters"),
        ({"lock": Lock("job")}, 'Two services are named "job"'),
        ({"lock": STOCK, "keys": "order_id"}, "where a function belongs"),
        ({"lock": STOCK, "keys": None}, "where a function belongs"),
        ({"lock": STOCK, "retry": 1}, "takes no `retry`"),
    ],
)
def test_mistakes_are_named_at_the_start(second, expected):
    saga = job()
    saga.lock(ORDERS, keys)
    saga.lock(**{"keys": keys, **second})
    assert expected in problems(saga)[0]
