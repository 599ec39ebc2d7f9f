from collections import Counter
from contextlib import closing
from datetime import timedelta

import pytest

from consumers import load
from consumers.billing import refund, renewal
from consumers.checkout import checkout
from consumers.ledger import Ledger
from consumers.payments import payments
from consumers.returns import returns
from consumers.shipping import shipping
from consumers.stock import stock
from sagabus import Outcome
from schemas.checkout import PlaceOrder
from schemas.payments import ChargeCard, DebitConfirmed, DebitRequested
from schemas.refund import RefundOrder
from schemas.renewal import Renew
from schemas.returns import ReturnRequested


def balances(service):
    with closing(Ledger(service)) as ledger:
        return ledger.balances()


def test_the_load_fails_at_every_step_of_both_sagas_and_the_ledgers_balance(sandbox):
    box, starts = sandbox(checkout, returns, stock, payments, shipping), load.starts(84)
    runs = {id: box.start(start, id) for id, start in starts.items()}
    outcomes = {id: box.result(run) for id, run in runs.items()}
    assert Counter(outcome.cause.step if outcome.cause else outcome.status for outcome in outcomes.values()) == {
        "completed": 72,
        **dict.fromkeys(["reserve", "charge", "ship"], 3),
        **dict.fromkeys(["ParcelReceived", "CreditIssued", "Restocked"], 1),
    }
    assert "72 completed runs, and none for the other 12" in load.check(starts, outcomes)
    sold = [s.amount for id, s in starts.items() if isinstance(s, PlaceOrder) and outcomes[id].status == "completed"]
    assert balances("payments")["sales"] == 100 * sum(sold)


@pytest.mark.parametrize(
    ("country", "claimed", "fault"), [("DE", "compensated", "Surplus"), ("AQ", "completed", "Missing")]
)
def test_the_check_notices_an_effect_too_many_or_too_few(sandbox, country, claimed, fault):
    box = sandbox(checkout, stock, payments, shipping)
    order = PlaceOrder(order_id="1", sku="mug", amount="5.00", country=country)
    box.result(box.start(order, "o-1"))
    with pytest.raises(AssertionError, match=rf"{fault}: \[\('o-1', 'mug', -1\)\]"):
        load.check({"o-1": order}, {"o-1": Outcome(status=claimed)})


def test_a_charge_that_comes_after_its_timeout_takes_no_money(sandbox):
    box = sandbox(checkout, stock, shipping)
    run = box.start(PlaceOrder(order_id="1", sku="mug", amount="5.00", country="DE"))
    box.expect(ChargeCard, within=5)
    box.advance(31)
    box.deploy(checkout, stock, shipping, payments)
    assert box.result(run).cause.kind == "timeout"
    assert (balances("payments"), balances("stock")) == ({}, {"mug": 0})


def test_a_return_that_is_cancelled_while_the_warehouse_is_down_is_not_restocked(sandbox):
    box = sandbox(returns, payments, shipping, stock)
    box.deploy(returns, payments, shipping)
    run = box.start(ReturnRequested(order_id="1", sku="mug", amount="9.90", country="DE"), saga="returns")
    box.wait(run.cancel())
    box.deploy(returns, payments, shipping, stock)
    box.advance(60)
    assert (box.result(run).status, balances("stock"), balances("payments")) == (
        "compensated",
        {"mug": 0},
        {"credits": 0},
    )


@pytest.mark.parametrize(
    ("country", "status", "left"),
    [("DE", "completed", {"sales": 990, "refunds of 1": -500}), ("AQ", "compensated", {"sales": 0})],
)
def test_a_refund_waits_for_its_checkout_and_pays_back_only_what_stays_charged(sandbox, country, status, left):
    box = sandbox(checkout, refund, stock, payments)
    box.start(PlaceOrder(order_id="1", sku="mug", amount="9.90", country=country), "order-1")
    run = box.start(RefundOrder(order_id="1", amount="5.00"))
    assert box.status(run).pending[0].holder.process_id == "order-1"
    box.deploy(checkout, refund, stock, payments, shipping)
    assert (box.result(run).status, balances("payments")) == (status, left)


def test_a_monthly_renewal_is_booked_if_the_bank_confirms_it_in_time_and_else_returned(sandbox):
    box = sandbox(renewal, payments)
    box.wait(box.client.schedule("sub-1", Renew(subscription="s1", amount="9.00"), cron="0 9 1 * *"))
    for days in 18, 35:
        box.advance(timedelta(days=days))
        box.publish(DebitConfirmed(payment_id=box.sent(DebitRequested)[-1].message.payment_id))
    runs = box.wait(box.client.page("renewal")).runs
    assert [(run.process_id, run.status) for run in runs] == [("sub-1@2027-03-01T09:00:00Z", "compensated")]
    assert balances("payments") == {"subscriptions": 900, "returned debits": -900}
