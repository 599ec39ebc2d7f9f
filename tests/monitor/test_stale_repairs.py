"""A repair acts only on what the operator saw, at the dashboard, the HTTP API and the command line alike."""

import contextlib
import re
import uuid

import pytest
from playwright.sync_api import expect

from sagabus import BlockingClient
from tests.monitor.bank import Fund, Order, Pay
from tests.monitor.browser import chromium, tab
from tests.monitor.operators import AtTheApi, AtTheCommandLine, AtTheDashboard, press
from tests.monitor.stage import MARKUP, Stage, run_path
from tests.support import until
from tests.support.processes import PATIENCE

REPAIRS = "cancel", "pause", "retry", "resolve"


class Bank:
    """The runs of one test, whose ProcessIds all begin with `prefix`."""

    def __init__(self, folder, bus):
        self.folder, self.bus, self.prefix = folder, bus, f"{uuid.uuid4().hex[:8]}-"

    def order(self, name, sticks_at="refund"):
        run = self.bus.start(Order(sticks_at=sticks_at), self.prefix + name)
        reaches(run, status="running" if sticks_at == "charge" else "stuck")
        return run

    def stuck_payout(self, name):
        run = self.bus.start(Pay(), self.prefix + name)
        self.bus.send(Fund(errs=True), run.process_id)
        reaches(run, status="stuck", steps=["funding"])
        return run

    def file(self, run, what):
        return self.folder / f"{run.process_id}.{what}"


def reaches(run, **wanted):
    until(lambda: wanted.items() <= dict(run.status()).items(), PATIENCE, f"{run} to reach {wanted}")


def repairs(run):
    return [entry.kind for entry in run.status().timeline if entry.kind in REPAIRS]


def is_told(told, run, why):
    return re.search(f"{re.escape(repr(run.process_id))}.*{why}", told)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bank")


@pytest.fixture(scope="module")
def stage(broker, folder):
    with Stage(folder, broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage:
        yield stage


@pytest.fixture(scope="module")
def monitor(stage, folder):
    stage.start("tests.monitor.bank", BANK=folder)
    monitor = stage.monitor("order", "payout")
    stage.wait_ready()
    monitor.wait_deployed()
    return monitor


@pytest.fixture(scope="module")
def bus(stage, monitor):
    with BlockingClient(stage.settings) as bus:
        yield bus


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def bank(folder, bus):
    return Bank(folder, bus)


@pytest.fixture
def dashboard(monitor, browser):
    with contextlib.ExitStack() as tabs:
        yield AtTheDashboard(monitor, lambda: tabs.enter_context(tab(browser)))


@pytest.fixture
def api(monitor):
    return AtTheApi(monitor)


@pytest.fixture
def command_line(stage, monitor):
    with contextlib.ExitStack() as stack:
        yield AtTheCommandLine(stage.settings, stack)


@pytest.fixture(params=["dashboard", "api", "command_line"])
def operator(request):
    return request.getfixturevalue(request.param)


def test_runs_at_different_steps_are_not_resolved_together(bank, operator):
    refund, unshipped = bank.order("refund"), bank.order("unshipped", "ship")
    assert "needs a step" in operator.open_all("resolve", "order", status="stuck", prefix=bank.prefix)()
    assert repairs(refund) == repairs(unshipped) == []

    operator.open_all("resolve", "order", status="stuck", prefix=bank.prefix, step="charge")()
    assert refund.result(PATIENCE).status == "compensated"
    assert (unshipped.status().status, repairs(unshipped)) == ("stuck", [])


@pytest.mark.parametrize(
    ("action", "filters"), [("resolve", {"step": "funding", "status": "stuck"}), ("cancel", {"status": "stuck"})]
)
def test_runs_that_recover_to_an_approval_are_left_alone_and_reported(bank, operator, action, filters):
    *recovering, still_stuck = (bank.stuck_payout(name) for name in "abcd")
    confirm = operator.open_all(action, "payout", prefix=bank.prefix, **filters)
    for run in recovering:
        bank.bus.send(Fund(errs=False), run.process_id)
        reaches(run, status="running", steps=["approval"])
    told = confirm()
    for run in recovering:
        assert is_told(told, run, "has moved on"), told
        assert (run.status().steps, repairs(run)) == (["approval"], [])
    assert repairs(still_stuck) == [action]


def test_a_word_about_a_command_is_not_taken_for_its_refund(bank, operator):
    run = bank.order("a", "charge")
    confirm = operator.open_resolve("order", run.process_id)
    bank.file(run, "times-out").touch()
    reaches(run, status="stuck")
    assert is_told(confirm(), run, "has moved on.*now stuck at charge")
    assert [(each.step, each.kind) for each in run.status().pending] == [("charge", "compensation")]
    assert repairs(run) == []


def test_nor_is_a_word_about_many(bank, operator):
    run = bank.order("a", "charge")
    confirm = operator.open_all("resolve", "order", prefix=bank.prefix, step="charge")
    bank.file(run, "times-out").touch()
    reaches(run, status="stuck")
    assert is_told(confirm(), run, "has moved on.*now stuck at charge")
    assert repairs(run) == []


def test_one_resolve_confirmed_twice_passes_one_step(bank, operator):
    run = bank.stuck_payout("a")
    first, second = (operator.open_resolve("payout", run.process_id) for _ in range(2))
    assert first() == ""
    assert is_told(second(), run, "been repaired.*now running at approval")
    assert (run.status().steps, repairs(run)) == (["approval"], ["resolve"])


def test_a_run_that_is_being_refunded_by_phone_is_not_retried_with_the_rest(bank, operator):
    before, after, other = runs = [bank.order(name) for name in ("paused-before", "paused-after", "other")]
    before.pause("refunding by phone")
    confirm = operator.open_all("retry", "order", status="stuck", prefix=bank.prefix)
    after.pause("refunding by phone")
    for run in runs:
        bank.file(run, "mended").touch()
    told = confirm()
    assert other.result(PATIENCE).status == "compensated"
    for run in before, after:
        assert is_told(told, run, "is paused"), told
        assert (repairs(run), bank.file(run, "refunded").exists()) == (["pause"], False)


def test_paused_runs_are_included_when_asked_but_not_one_paused_since(bank, operator):
    before, after = bank.order("paused-before"), bank.order("paused-after")
    before.pause()
    confirm = operator.open_all("retry", "order", include_paused=True, status="stuck", prefix=bank.prefix)
    after.pause()
    assert is_told(confirm(), after, "been repaired")
    assert (repairs(before), repairs(after)) == (["pause", "retry"], ["pause"])


def test_a_double_click_opens_one_dialog_and_sends_once(bank, dashboard):
    one, many = bank.stuck_payout("one"), bank.stuck_payout(f"many{MARKUP}")
    sent = []
    page = dashboard.visit("run", saga="payout", id=one.process_id)
    page.on("request", lambda request: request.method == "POST" and sent.append(request.post_data_json))
    press(page, "Resolve")
    page.get_by_label("Why").fill("it happened")
    page.get_by_role("button", name="Resolve this run").dblclick()
    expect(page.locator(".node[data-step=approval] .mark")).to_have_text("in progress")
    assert (len(sent), repairs(one)) == (1, ["resolve"])

    page.evaluate("(hash) => location.hash = hash", f"#/runs?saga=payout&status=stuck&prefix={bank.prefix}")
    page.get_by_role("button", name="Retry all").dblclick()
    page.get_by_label("Why").fill("the bank is back")
    many.pause()
    page.get_by_role("button", name="Retry 1 run").dblclick()
    expect(page.get_by_role("heading", name="0 runs took the retry")).to_be_visible()
    expect(page.locator("dialog pre")).to_contain_text(MARKUP)
    assert (len(sent), page.locator("dialog").count(), page.evaluate("window.hacked")) == (2, 1, None)


def test_requests_that_name_no_revision_are_carried_out_but_skip_paused_runs(bank, monitor):
    paused, other = bank.order("paused"), bank.order("other")
    ids = [paused.process_id, other.process_id]
    assert monitor.request("POST", f"{run_path('order', ids[0])}/repair", {"action": "pause"}).json["paused"]

    def repaired(action):
        report = monitor.request("POST", "/api/repairs/order", {"ids": ids, "repair": {"action": action}}).json
        return set(report["repaired"]), set(report["refused"])

    assert repaired("retry") == ({ids[1]}, {ids[0]})
    assert repaired("pause") == ({*ids}, set())


def test_the_command_line_counts_and_reports_paused_runs_apart(bank, command_line):
    paused, other = bank.order("paused"), bank.order("other")
    paused.pause()
    command = "retry", "order", "--prefix", bank.prefix
    listed = command_line(*command, "--dry-run", "--json")
    assert [run["process_id"] for run in listed.lines] == [other.process_id]
    assert "Leaving out 1 paused run" in listed.err
    ran = command_line(*command, "--yes")
    assert (ran.status, ran.out) == (4, "1 run took the retry.\n")
    assert is_told(ran.err, paused, "--include-paused")
