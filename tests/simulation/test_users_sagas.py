"""What the simulator finds in the sagas and handlers that users write."""

import asyncio
import subprocess
import sys

import pytest

from sagabus import BadInput, Command, Context, DefinitionError, Event, Failure, Participant, Saga
from sagabus.testing import simulate


class Buy(Command, type="buying.start"):
    amount: int


class Paid(Event, type="till.paid"):
    amount: int


class Pay(Command[Paid], type="till.pay"):
    amount: int


class PayBack(Command, type="till.pay-back"): ...


class Lost(Failure, type="post.lost"): ...


class Post(Command[Lost], type="post.send"): ...


class Signed(Event, type="post.signed"):
    amount: int


def pay(buy: Buy) -> Pay:
    return Pay(amount=buy.amount)


def post() -> Post:
    return Post()


def always_pay_back() -> PayBack:
    return PayBack()


def saga_with(compensation):
    saga = Saga("buying", version="1.0.0", start=Buy)
    saga.step(pay, compensate=compensation, timeout=10)
    saga.step(post, pivot=True)
    return saga


def shop(void_unknown):
    till, payments = Participant("till"), {}

    @till.handle
    async def take(command: Pay, ctx: Context) -> Paid:
        payments.setdefault(ctx.transaction_id, command.amount)
        return Paid(amount=command.amount)

    @till.handle
    async def give(command: PayBack, paid: Paid | None, ctx: Context) -> None:
        if paid or void_unknown:
            payments[ctx.original.transaction_id] = 0

    def balances(trial):
        owed = sum(trial.starts[id].amount for id, run in trial.runs.items() if run.status == "completed")
        assert sum(payments.values()) == owed, "the till holds money for an order that was rolled back"

    return till, {"setup": payments.clear, "invariant": balances, "examples": [Buy(amount=7)]}


def test_a_small_sound_saga_is_explored_exhaustively():
    till, options = shop(void_unknown=True)
    report = simulate(saga_with(always_pay_back), till, schedules=200, **options)
    report.check()
    assert (report.schedules, report.exhaustive) == (200, 1)
    assert set(report.statuses) == {"completed", "compensated"}


def test_a_handler_that_ignores_an_unknown_outcome_breaks_the_invariant():
    till, options = shop(void_unknown=False)
    finding = simulate(saga_with(always_pay_back), till, **options).finding
    assert "the till holds money" in finding.problem
    assert any("till.pay has its effect, and is then down" in line for line in finding.timeline)
    assert len(finding.timeline) < 15
    assert simulate(saga_with(always_pay_back), till, seed=finding.seed, **options).finding == finding


def test_a_setup_and_an_invariant_that_return_awaitables_are_awaited():
    till, options = shop(void_unknown=False)
    resets = []

    async def reset():
        await asyncio.sleep(0)
        resets.append(options["setup"]())

    async def balances(trial):
        await asyncio.sleep(0)
        options["invariant"](trial)

    report = simulate(saga_with(always_pay_back), till, setup=reset, invariant=lambda trial: balances(trial))
    assert "the till holds money" in report.finding.problem
    assert len(resets) == report.schedules

    async def never(trial):
        return False

    assert simulate(saga_with(always_pay_back), invariant=never).finding.problem == "The invariant returned False."


def test_a_compensation_that_skips_an_unknown_outcome_is_found_with_no_invariant():
    def pay_back(paid: Paid | None) -> PayBack | None:
        return PayBack() if paid else None

    assert "pay_back returned None when the outcome was unknown" in simulate(saga_with(pay_back)).finding.problem


def test_a_compensation_that_raises_on_an_unknown_outcome_is_found():
    def pay_back(paid: Paid | None) -> PayBack:
        assert paid.amount
        return PayBack()

    assert "pay_back raised AttributeError" in simulate(saga_with(pay_back)).finding.problem


def test_a_wait_that_nothing_can_match_is_found_and_made_up_events_take_known_ids():
    def same(signed: Signed, buy: Buy) -> bool:
        return signed.amount == buy.amount

    saga = Saga("buying", version="1.0.0", start=Buy)
    saga.wait(Signed, match=same)
    simulate(saga, examples=[Buy(amount=7)], schedules=30).check()
    assert "never ends" in simulate(saga, examples=[Buy(amount=7), Signed(amount=8)]).finding.problem


def test_bad_input_is_named():
    with pytest.raises(BadInput, match="is not a seed"):
        simulate(saga_with(always_pay_back), seed="seven")
    with pytest.raises(DefinitionError, match="no saga to simulate"):
        simulate(shop(void_unknown=True)[0])


@pytest.mark.parametrize(("void_unknown", "code", "said"), [(True, 0, "Nothing found in 80"), (False, 1, "--seed x")])
def test_the_command(tmp_path, void_unknown, code, said, pytestconfig):
    (tmp_path / "mine.py").write_text(
        f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r})\n"
        "from tests.simulation.test_users_sagas import always_pay_back, saga_with, shop\n"
        f"saga, (till, sagabus_simulation) = saga_with(always_pay_back), shop({void_unknown})\n"
    )
    command = [sys.executable, "-m", "sagabus", "simulate", "mine", "--schedules", "80"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout) == (code, True), done.stderr


def test_the_pytest_plugin_does_not_import_the_simulator():
    script = """
import sys
import sagabus.testing.fixture
assert "sagabus.testing.simulation" not in sys.modules
from sagabus.testing import Finding, Report, Trial, simulate
assert simulate is sys.modules["sagabus.testing.simulation"].simulate
"""
    subprocess.run([sys.executable, "-c", script], check=True)
