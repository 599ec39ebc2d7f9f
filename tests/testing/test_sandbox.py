import subprocess
import sys
from datetime import timedelta

import pytest

from sagabus import Command, Compensated, Event, Failure, Saga


class Order(Command, type="kit.order"):
    amount: int


class Charged(Event, type="bank.charged"): ...


class Declined(Failure, type="bank.declined"): ...


class Charge(Command[Charged | Declined], type="bank.charge"):
    amount: int


class Refund(Command, type="bank.refund"): ...


class Approved(Event, type="desk.approved"): ...


def charge(order: Order) -> Charge:
    return Charge(amount=order.amount)


def refund() -> Refund:
    return Refund()


saga = Saga("kit", version="1.0.0", start=Order)
saga.step(charge, compensate=refund)
saga.wait(Approved, timeout=timedelta(weeks=1))


def test_a_dialogue_through_a_week_long_timeout(sandbox):
    box = sandbox(saga)
    run = box.start(Order(amount=5), "o-1")
    charging = box.expect(Charge)
    assert (charging.message.amount, charging.process_id) == (5, "o-1")
    charging.answer(Charged())
    box.advance(timedelta(weeks=1, seconds=-1))
    assert box.sent(Refund) == []
    refunding = box.expect(Refund, within=2)
    assert (refunding.at, refunding.undoes) == (7 * 86400, charging.transaction_id)
    refunding.answer()
    assert box.result(run).cause.kind == "timeout"
    assert len(box.sent(Compensated)) == 1


def test_stubs_answer_in_turn_and_survive_a_crash(sandbox):
    box = sandbox(saga)
    box.stub(Charge, OSError("down"), lambda command: Charged())
    run = box.start(Order(amount=5))
    box.crash()
    box.signal(run, Approved())
    assert box.result(run).status == "completed"
    assert [each.attempt for each in box.sent(Charge)] == [1, 2]


def test_a_missing_command_names_those_that_were_sent(sandbox):
    box = sandbox(saga)
    box.start(Order(amount=5))
    with pytest.raises(AssertionError, match=r"No Refund has been sent.*bank\.charge"):
        box.expect(Refund)


def test_the_result_of_a_stuck_run_says_why(sandbox):
    box = sandbox(saga)
    box.stub(Charge, OSError("down"))
    box.stub(Refund, OSError("still down"))
    with pytest.raises(AssertionError, match=r"stuck at charge.*still down"):
        box.result(box.start(Order(amount=5)))


def test_a_script_that_never_closes_its_sandbox_exits_quietly(pytestconfig):
    script = "from tests.testing.test_sandbox import *; from sagabus.testing import Sandbox"
    script += "; box = Sandbox(saga); box.start(Order(amount=5))"
    done = subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
