"""Locks, keyed waits, schedules and scheduled runs, from the command line and on the dashboard."""

import json
import re
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from sagabus.cli import pages
from tests.cli.terminal import call
from tests.monitor.browser import tab
from tests.monitor.operators import press
from tests.monitor.stage import MARKUP, TOKEN, Stage, run_path
from tests.support import until
from tests.support.processes import PATIENCE
from tests.support.tools import kcat

MARKET = "tests.monitor.market"
LEAP_DAYS = "--cron", "0 9 29 2 *"
NEXT_VERSION = """
from sagabus import Command, Saga
from tests.monitor.market import Refund
class Begin(Command, type="refund.begin"): ...
refund = Saga("refund", version="2.0.0", start={})
refund.sleep(1)
"""


class Market:
    """Calling it runs `sagabus` in its namespace."""

    def __init__(self, stage):
        self.variables = {"SAGABUS_BROKERS": stage.settings.brokers, "SAGABUS_NAMESPACE": stage.settings.namespace}
        self.worker, self.monitor = stage.start(MARKET), stage.monitor("sale", "refund")
        stage.wait_ready()
        self.monitor.wait_deployed()

    def __call__(self, *arguments):
        with ThreadPoolExecutor(1) as thread:  # Playwright has an event loop in this one
            return thread.submit(call, *arguments, **self.variables).result()

    def topics(self):
        listed = kcat(self.variables["SAGABUS_BROKERS"], "-L")
        return set(re.findall(rf'"({self.variables["SAGABUS_NAMESPACE"]}\..*)"', listed))

    def open(self, saga, id, order, *options):
        return self("send", f"{saga}.open", json.dumps({"order": order}), "--id", id, *options).ok()

    def contend(self, order, holder, waiter):
        """A sale that holds its order's key and waits for its payment, and a refund that waits for that key."""
        self.open("sale", holder, order)
        until(lambda: self.monitor.read(run_path("sale", holder))["steps"] == ["payment"], PATIENCE)
        self.open("refund", waiter, order)
        until(lambda: self.monitor.read(f"/api/locks/order-lock?prefix={quote(order)}")["rows"][0]["waiting"], PATIENCE)


@pytest.fixture(scope="module")
def market(broker, tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("market"), broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage:
        yield Market(stage)


@pytest.fixture
def page(browser, market):
    with tab(browser) as page:
        page.goto(f"{market.monitor.url}#token={TOKEN}")
        yield page


def test_a_delayed_start_is_listed_shown_and_cancelled_and_has_not_started(market):
    due = market.open("sale", "later-1", "l1", "--delay", "2d", "--json").json["due"]
    for number in 2, 3:
        assert "unless a run has" in market.open("sale", f"later-{number}", "l", "--delay", "1D 12h30m").out
    until(lambda: market.monitor.counts("sale")["scheduled"] == 3, PATIENCE)
    listed = market("list", "sale", "--status", "scheduled", "--json").lines
    assert (len(listed), listed[0]["started"]) == (3, due)
    assert "Starts " in market("show", "sale", "later-1").ok().out
    assert market("cancel", "sale", "later-1", "--json").json["status"] == "compensated"
    assert "2 runs took the cancel" in market("cancel", "sale", "--prefix", "later-", "--yes").ok().out
    market("send", "sale.open", "{}", "--delay", "soon").fails(2, "--delay 'soon'")
    market("send", "till.captured", "{}", "--event", "--delay", "1h").fails(2, "Only a start or a command")


def test_schedules_are_set_listed_in_pages_and_removed(market, monkeypatch):
    names = ["-a", "b 100%", "c/ü", "d", "e"]
    for name in names:
        made = market(
            "schedule", *LEAP_DAYS, "--zone", "Asia/Tokyo", "--json", "--", name, "refund.open", '{"order": "s"}'
        )
        assert made.json["next"].endswith("-02-29T00:00:00Z")
    again = market("schedule", "d", "refund.open", '{"order": "t"}', *LEAP_DAYS)
    assert "It replaces one with '0 9 29 2 *' in Asia/Tokyo" in again.err
    monkeypatch.setattr(pages, "_PAGE", 2)
    table = market("schedules", "refund").ok().out
    assert (len(table.splitlines()), table.count("CRON")) == (6, 1)
    first = market("schedules", "refund", "--limit", 2, "--json")
    rest = market("schedules", "refund", "--json", shlex.split(first.err)[-1])
    assert [each["name"] for each in first.lines + rest.lines] == names
    for name in names:
        market("unschedule", "--", "refund", name).ok()
    assert market("schedules", "refund").ok().out == '"refund" has no schedules.\n'
    market("unschedule", "refund", "d").fails(3, "has no schedule 'd'")


def test_a_mistake_creates_no_topic_and_no_dead_letter(market):
    before = market.topics()
    for arguments, status, saying in [
        (("schedule", "n", "slae.open", "{}", *LEAP_DAYS), 3, "no saga 'slae'"),
        (("schedule", "n", "sale.close", "{}", *LEAP_DAYS), 2, "Give sale.open"),
        (("schedule", "n", "sale.open", "[]", *LEAP_DAYS), 2, "one JSON object"),
        (("schedule", "n", "sale.open", "{}", "--cron", "daily"), 2, "five fields"),
        (("schedule", "n", "sale.open", "{}", *LEAP_DAYS, "--zone", "Mars"), 2, "no time zone"),
        (("schedule", "", "sale.open", "{}", *LEAP_DAYS), 2, "name"),
        (("schedules", "order-lock"), 3, "no saga"),
        (("schedules", "sale", "--after", "%ff"), 2, "not UTF-8"),
        (("unschedule", "slae", "n"), 3, "no saga"),
        (("unmatched", "till"), 3, "no saga"),
        *((("locks", name), 3, "They take: order-lock.") for name in ("ordr-lock", "sale", "till")),
    ]:
        market(*arguments).fails(status, saying)
    for path in "locks/ordr-lock", "locks/till", "schedules/slae", "unmatched/order-lock":
        assert market.monitor.request("GET", f"/api/{path}").status == 404
    for query in "limit=0", "prefx=a", "prefix=%ff&limit=x":
        assert market.monitor.request("GET", f"/api/schedules/sale?{query}").status == 400
    assert (market.topics(), market.monitor.read("/api/dead")["total"]) == (before, 0)


def test_the_command_line_names_the_holder_and_the_awaited_value(market):
    market.contend("k1", "sale-k1", "refund-k1")
    market.contend("k2", "sale-k2", "refund-k2")
    holder = market("show", "sale", "sale-k1").ok().out
    assert "the key k1 of order-lock" in holder and "an event with the value pi_k1" in holder
    assert "the key k1 of order-lock, held by run sale-k1 of sale" in market("show", "refund", "refund-k1").ok().out
    first = market("locks", "order-lock", "--prefix", "k", "--limit", 1, "--json")
    rest = market("locks", "order-lock", "--prefix", "k", "--json", shlex.split(first.err)[-1])
    assert [(each["process_id"], each["waiting"]) for each in first.lines + rest.lines] == [
        ("sale-k1", 1),
        ("sale-k2", 1),
    ]

    for order in "k1", "k9":
        market("send", "till.captured", json.dumps({"payment_id": f"pi_{order}"}), "--saga", "sale").ok()
    market.monitor.reaches("refund", "refund-k1", "completed")
    assert '"payment_id": "pi_k9"' in until(lambda: (out := market("unmatched", "sale").out).count("\n") == 2 and out)


def test_check_names_what_a_new_start_would_strand(market, tmp_path, monkeypatch):
    def problems(module, start):
        (tmp_path / f"{module}.py").write_text(NEXT_VERSION.format(start))
        monkeypatch.syspath_prepend(tmp_path)
        return " ".join(json.loads(market("check", module, "--live", "--json").out)["problems"])

    market("schedule", "leap", "refund.open", '{"order": "s"}', *LEAP_DAYS).ok()
    market.open("refund", "a-waits", "w", "--delay", "1d")
    market.monitor.reaches("refund", "a-waits", "scheduled")
    same, other = problems("same_start", "Refund"), problems("other_start", "Begin")
    assert "a-waits" not in same and "leap" not in same
    assert "a-waits" in other and "1 schedule: leap" in other


def test_from_a_waiting_run_to_its_holder_and_its_lock(market, page):
    market.contend(MARKUP, "<b>holder</b>", "waiter")
    page.goto(f"{market.monitor.url}#/run?saga=refund&id=waiter")
    expect(page.locator(".node[data-step=order-lock] .mark")).to_have_text("waits for its key")
    expect(page.locator("td[data-label=Key]")).to_contain_text(MARKUP)
    page.get_by_role("link", name="<b>holder</b>").click()
    expect(page.locator("td[data-label='Event with']")).to_have_text(f"pi_{MARKUP}")
    expect(page.locator(".node[data-step=payment]")).to_contain_text("by payment_id")
    page.get_by_role("link", name="order-lock").click()
    expect(page.locator("td[data-label=Waiting]")).to_have_text("1 run")

    # An update changes the row where it stands.
    cell = page.locator("td[data-label=Waiting]").element_handle()
    market.open("refund", "waiter-2", MARKUP)
    expect(page.locator("td[data-label=Waiting]")).to_have_text("2 runs")
    assert cell.inner_text() == "2 runs"
    assert (page.locator("main img, main script").count(), page.evaluate("window.hacked")) == (0, None)


def test_a_scheduled_run_is_found_and_cancelled_on_the_dashboard(market, page):
    market.open("sale", "next-week", "n", "--delay", "7d")
    page.locator(".card", has=page.get_by_role("link", name="sale", exact=True)).get_by_text("1 scheduled").click()
    page.get_by_role("link", name="next-week").click()
    expect(page.locator(".about")).to_contain_text("in 7 d")
    expect(page.get_by_role("button", name="Resolve")).to_have_count(0)
    press(page, "Cancel")
    page.get_by_label("Why").fill("the customer has left")
    press(page, "Cancel this run")
    expect(page.locator("#status")).to_have_text("compensated")
    expect(page.locator(".callout.bad")).to_have_count(0)


def test_the_dashboard_lists_unmatched_events_and_removes_a_schedule(market, page):
    name = f"a/{MARKUP}"
    market("schedule", name, "sale.open", '{"order": "s"}', *LEAP_DAYS).ok()
    market("send", "till.captured", json.dumps({"payment_id": "<i>stray</i>"}), "--event").ok()
    page.goto(f"{market.monitor.url}#/saga?saga=sale")
    page.get_by_role("link", name="Unmatched events").click()
    page.get_by_label("The value begins with").fill("<i>")
    press(page, "Search")
    expect(page.locator("td[data-label=Value]")).to_have_text(["<i>stray</i>"])
    page.get_by_role("heading").get_by_role("link", name="sale").click()
    page.get_by_role("link", name="Schedules").click()
    page.get_by_role("button", name=f"Remove {name}").click()
    press(page, "Remove this schedule")
    expect(page.get_by_text("There are no schedules.")).to_be_visible()


def test_a_lock_is_watched_like_any_service(market, page):
    """It stops the worker, so it comes last."""

    def state():
        listed = market.monitor.read("/api/services")["services"]
        return [(each["name"], each["state"]) for each in listed if each["kind"] == "lock"]

    until(lambda: state() == [("order-lock", "working")], PATIENCE)
    market.worker.stop()
    page.goto(f"{market.monitor.url}#/locks?lock=order-lock")
    expect(page.get_by_role("heading", name="The lock order-lock is not answering")).to_be_visible()
