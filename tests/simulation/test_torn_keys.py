"""What docs/guarantees.md says that a torn transaction does to locks, correlated waits and schedules."""

import pytest

from tests.cases.kit import Approved, Desk, Go, chain
from tests.cases.test_correlation import Go as Ticketed
from tests.cases.test_correlation import job as correlated
from tests.cases.test_locks import Work, gated, held
from tests.support.tearing import tear


@pytest.mark.parametrize("aborted", ["orders.commands", "orders.events", "orders.state"])
def test_a_lost_claim_or_grant_is_made_up_for(sandbox, aborted):
    box = sandbox(gated(), (desk := Desk()).participant)
    with tear(box, aborted):
        box.start(Work(), "p")
    box.advance(60)
    assert (held(box), desk.calls) == ([("k", "p", 0)], ["a"])


def test_a_key_whose_release_is_lost_is_given_back_at_the_reminder(sandbox):
    box = sandbox(gated(), Desk().participant)
    first, _ = box.start(Work(), "first"), box.start(Work(), "second")
    with tear(box, "orders.commands"):
        box.signal(first, Approved())
    assert held(box) == [("k", "first", 1)]
    box.advance(301)
    assert held(box) == [("k", "second", 0)]


@pytest.mark.parametrize(("aborted", "status"), [("job.forwarded", "running"), ("job.state", "completed")])
def test_a_correlated_event_is_lost_or_passed_on_again(sandbox, aborted, status):
    box = sandbox(correlated(), partitions=1)
    run = box.start(Ticketed())
    with tear(box, aborted):
        box.publish(Approved(ticket="t"))
    box.advance(600)
    assert box.status(run).status == status


@pytest.mark.parametrize(("aborted", "calls"), [("job.commands", []), ("job.state", ["a"])])
def test_a_scheduled_time_is_lost_or_has_one_run(sandbox, aborted, calls):
    box = sandbox(chain("a"), (desk := Desk()).participant)
    box.wait(box.client.schedule("hourly", Go(), cron="0 * * * *"))
    with tear(box, aborted):
        box.advance(3700)
    assert desk.calls == calls


def test_a_run_that_has_forgotten_its_release_holds_the_key_beside_the_next(sandbox):
    box = sandbox(gated(), Desk().participant, partitions=1)
    runs = box.start(Work(), "first"), box.start(Work(), "second")
    with tear(box, "job.state", then_behind_on="job.commands"):
        box.signal(runs[0], Approved())
        box.advance(5)
        assert [len(box.status(run).locks) for run in runs] == [1, 1]
