"""The pages that find, show and repair runs, in Chromium."""

import contextlib
import re
import signal
import uuid
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from sagabus import BlockingClient
from tests.monitor.browser import tab
from tests.monitor.claims import Claim
from tests.monitor.operators import press
from tests.monitor.parcels import PIVOT, Rebate, Send
from tests.monitor.stage import TOKEN, Stage
from tests.support import until
from tests.support.processes import PATIENCE

VIEWER = "a-viewer's-<token>-100%41-#1"
PHONE = {"width": 390, "height": 800}
# Writes give up after a second. Reads keep their limits.
IMPATIENT = """{
  const real = AbortSignal.timeout.bind(AbortSignal);
  AbortSignal.timeout = (ms) => real(ms > 30000 ? 1000 : ms);
}"""


class Desk:
    """The real processes, and what a test does to them."""

    def __init__(self, stage, folder, bus):
        self.folder, self.bus = folder, bus
        stage.start("tests.monitor.parcels", DEPOT=folder)
        self.claims = stage.start("tests.monitor.claims")
        self.monitor = stage.monitor("parcel", "claim", "rebate", SAGABUS_MONITOR_VIEW_TOKEN=VIEWER)
        stage.wait_ready()
        self.monitor.wait_deployed()

    def pivot(self, id, fate):
        (self.folder / id).write_text(fate)

    def parcels(self, *ids, fate="succeeds", customer="nobody"):
        for id in ids:
            self.pivot(id, fate)
        runs = [self.bus.start(Send(customer_id=customer), id) for id in ids]
        there = {"succeeds": ("completed", []), "errs": ("stuck", [PIVOT]), "hangs": ("running", [PIVOT])}[fate]
        for run in runs:
            until(lambda run=run: ((now := run.status()).status, now.steps) == there, PATIENCE, f"{run} at {there}")
        return runs

    def visit(self, page, name, token=TOKEN, **parameters):
        page.goto(f"{self.monitor.url}#token={quote(token)}")
        page.goto(f"{self.monitor.url}#/{name}?{urlencode(parameters)}")


@pytest.fixture(scope="module")
def desk(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("depot")
    with Stage(folder, broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage, BlockingClient(stage.settings) as bus:
        yield Desk(stage, folder, bus)


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


@contextlib.contextmanager
def stopped(process):
    process.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.signal(signal.SIGCONT)


def heading(page, name):
    return page.get_by_role("heading", name=name)


def ids(page):
    return page.locator("tbody a.id")


def open_all(page, action):
    press(page, f"{action} all")
    page.get_by_label("Why").fill("the carrier is back")


def find(page, text):
    page.get_by_label("Find a run").fill(text)
    page.keyboard.press("Enter")


def test_a_row_stays_under_the_pointer_while_its_list_changes(desk, page):
    leaving, _ = desk.parcels("aim-2", "aim-3", fate="errs")
    desk.visit(page, "runs", saga="parcel", status="stuck", prefix="aim-")
    page.get_by_role("link", name="aim-3").hover()
    page.mouse.down()
    desk.parcels("aim-0", "aim-1", fate="errs")
    desk.pivot("aim-2", "succeeds")
    leaving.retry()
    expect(page.locator("tr.gone a")).to_have_text("aim-2")
    page.mouse.up()
    expect(page.get_by_role("heading", level=1)).to_have_text("aim-3")


def test_the_focus_stays_on_its_row_and_the_list_catches_up_when_it_leaves(desk, page):
    desk.parcels("tab-2", "tab-3")
    desk.visit(page, "runs", saga="parcel", prefix="tab-")
    page.get_by_role("link", name="tab-2").focus()
    page.keyboard.press("Tab")
    desk.parcels("tab-1")
    expect(ids(page)).to_have_text(["tab-2", "tab-3", "tab-1"])
    expect(page.get_by_role("link", name="tab-3")).to_be_focused()
    page.get_by_label("Version").focus()
    expect(ids(page)).to_have_text(["tab-1", "tab-2", "tab-3"])


def test_the_graph_keeps_its_scroll_and_focus_under_load(desk, page):
    page.set_viewport_size(PHONE)
    desk.visit(page, "saga", saga="parcel")
    step, scroller = page.locator(f".node[data-step={PIVOT}]"), page.locator(".scroll:has(.graph)")
    step.focus()
    left = scroller.evaluate("(element) => (element.scrollLeft = 60, element.scrollLeft)")
    before = step.text_content()
    desk.parcels(*(f"load-{number}" for number in range(20)), fate="errs")
    expect(step).not_to_have_text(before)
    expect(step).to_be_focused()
    assert scroller.evaluate("(element) => element.scrollLeft") == left > 0


def test_a_repair_that_timed_out_may_still_be_carried_out(desk, page):
    desk.parcels("slow", fate="errs")
    page.add_init_script(IMPATIENT)
    desk.visit(page, "run", saga="parcel", id="slow")
    press(page, "Pause")
    page.get_by_label("Why").fill("mending it")
    with stopped(desk.monitor):
        press(page, "Pause this run")
        expect(page.locator("dialog [role=alert]")).to_have_text(
            re.compile("did not answer within.*may still be carried")
        )
        expect(page.get_by_label("Why")).to_have_value("mending it")


def test_a_repair_of_all_that_timed_out_reports_its_runs_as_unanswered(desk, page):
    desk.parcels("unheard", fate="errs")
    page.add_init_script(IMPATIENT)
    desk.visit(page, "runs", saga="parcel", status="stuck", prefix="unheard")
    open_all(page, "Pause")
    with stopped(desk.monitor):
        press(page, "Pause 1 run")
        expect(page.locator("dialog")).to_contain_text("1 run unanswered, and may yet be repaired")


def test_a_retry_of_all_says_what_was_sent_and_then_what_came_of_it(desk, page):
    desk.parcels(*(f"outage-{number}" for number in range(6)), fate="errs")
    desk.pivot("outage-0", "succeeds")
    for id in "outage-1", "outage-2":
        desk.pivot(id, "hangs")
    desk.visit(page, "runs", saga="parcel", status="stuck", prefix="outage-")
    open_all(page, "Retry")
    press(page, "Retry 6 runs")
    expect(heading(page, "6 runs took the retry")).to_be_visible()
    fates = page.locator(".outcome .dot")
    expect(fates).to_have_text(["1 moved on", "2 still trying", "3 still stuck"])
    expect(page.locator(".outcome")).to_contain_text("the carrier answered 503")
    desk.pivot("outage-1", "succeeds")
    desk.pivot("outage-2", "errs")
    expect(fates).to_have_text(["2 moved on", "4 still stuck"])


@pytest.mark.parametrize("way", ["escape", "twice", "back"])
def test_leaving_a_repair_of_all_still_gives_its_report(desk, page, way):
    desk.parcels(f"{way}-1", f"{way}-2", fate="errs")
    desk.visit(page, "runs", saga="parcel", status="stuck", prefix=way)
    open_all(page, "Pause")
    with stopped(desk.monitor):
        press(page, "Pause 2 runs")
        expect(page.locator("dialog [role=status]")).to_contain_text("Sending")
        if way == "back":
            page.go_back()
        for _ in range({"escape": 1, "twice": 2}.get(way, 0)):
            page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_have_count(1 if way == "escape" else 0)
    expect(heading(page, "2 runs took the pause")).to_be_visible()


def test_a_filter_that_was_only_typed_counts_and_is_stated(desk, page):
    (other,) = desk.parcels("typed-other", fate="errs")
    desk.parcels("typed-meant", fate="errs", customer="c-typed")
    desk.visit(page, "runs", saga="parcel", status="stuck")
    page.get_by_label("ProcessId begins with").fill("typed-")
    page.get_by_label("customer_id").fill("c-typed")
    open_all(page, "Pause")
    expect(page.locator("dialog dt")).to_have_text(["ProcessId begins with", "customer_id", "Status"])
    expect(page.locator("dialog dd")).to_have_text(["typed-", "c-typed", "stuck"])
    expect(page.locator("dialog pre")).to_have_text(f"typed-meant at {PIVOT}")
    press(page, "Pause 1 run")
    press(page, "Close")
    assert not other.status().paused

    page.get_by_label("customer_id").fill("")
    page.get_by_label("Status").select_option("paused")
    expect(ids(page)).to_have_text(["typed-meant"])
    ids(page).click()
    expect(page.locator(".callout.paused")).to_contain_text("the carrier is back")


def test_a_cancel_at_an_open_pivot_is_pending_and_then_too_late(desk, page):
    desk.parcels("pivot", fate="hangs")
    desk.visit(page, "run", saga="parcel", id="pivot")
    press(page, "Cancel")
    page.get_by_label("Why").fill("the customer rang")
    press(page, "Cancel this run")
    expect(heading(page, f"The cancel is pending on {PIVOT}")).to_be_visible()
    desk.pivot("pivot", "succeeds")
    expect(heading(page, "The cancel came too late")).to_be_visible()
    expect(page.locator("#status")).to_have_text("completed")


def test_a_cancel_of_all_tells_which_came_too_late(desk, page):
    desk.parcels("open-1", "open-2", fate="hangs")
    desk.visit(page, "runs", saga="parcel", status="running", prefix="open-")
    open_all(page, "Cancel")
    press(page, "Cancel 2 runs")
    fates = page.locator(".outcome .dot")
    expect(fates).to_contain_text(["2 waiting for the pivot"])
    desk.pivot("open-1", "succeeds")
    desk.pivot("open-2", "declines")
    expect(fates).to_have_text(["1 rolling back, or rolled back", "1 went on: the cancel came too late"])


@pytest.mark.parametrize("written", [quote(VIEWER, safe=""), VIEWER], ids=["as printed", "by hand"])
@pytest.mark.parametrize("place", ["new tab", "prompt", "address bar"])
def test_an_address_with_a_token_works_wherever_it_is_pasted(desk, page, place, written):
    address, start = f"{desk.monitor.url}#token={written}", f"{desk.monitor.url}#/runs?saga=parcel"
    page.goto(address if place == "new tab" else start)
    if place == "prompt":
        page.get_by_label("Token").fill(f" {address} ")
        press(page, "Continue")
    elif place == "address bar":
        expect(page.get_by_label("Token")).to_be_visible()
        page.goto(address)
    expect(page.locator("#caller")).to_contain_text("may view, without payloads")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview" if place == "new tab" else "Runs")
    expect(page.locator("dialog")).to_have_count(0)
    assert "token" not in page.url


def test_a_viewer_sees_neither_payloads_nor_repairs_until_another_token_is_entered(desk, page):
    desk.parcels("viewed", fate="errs")
    desk.visit(page, "runs", VIEWER, saga="parcel", status="stuck", prefix="viewed")
    expect(ids(page)).to_have_count(1)
    expect(page.locator("main button")).to_have_text(["Search"])
    ids(page).click()
    expect(page.locator(".timeline li").first).to_contain_text("The payload is hidden")
    expect(page.locator(".callout.stuck")).to_contain_text("The reason is hidden")
    expect(page.locator("main button")).to_have_count(0)

    press(page, "Enter a token")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Continue")
    expect(page.locator(".timeline li").first).to_contain_text("12 Secret Lane")
    expect(page.locator("main button")).to_have_count(4)


def test_a_forbidden_repair_is_explained_and_goes_on_with_another_token(desk, page):
    desk.parcels("forbidden", fate="errs")
    page.goto(f"{desk.monitor.url}#/run?saga=parcel&id=forbidden")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Continue")
    press(page, "Pause")
    page.get_by_label("Why").fill("mending it")
    page.goto(f"{desk.monitor.url}#token={quote(VIEWER)}")
    press(page, "Pause this run")
    expect(page.locator("dialog").last).to_contain_text('This needs the role "repair"')
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Continue")
    expect(page.locator("#status")).to_contain_text("paused")


@pytest.mark.parametrize("size", [{"width": 1360, "height": 860}, PHONE], ids=["wide", "phone"])
def test_long_names_are_shown_whole(desk, page, size):
    stem = f"{size['width']}-order-from-the-northern-warehouse-7f3a9c1e-5b2d-4e8f-a6c0-00000000000"
    desk.parcels(f"{stem}1", f"{stem}2", fate="errs")
    page.set_viewport_size(size)
    desk.visit(page, "runs", saga="parcel", prefix=stem)
    names = page.locator("td .clip")
    expect(names).to_have_text([f"{stem}1", PIVOT, f"{stem}2", PIVOT])
    whole = "(each) => each.scrollWidth <= each.clientWidth && each.getBoundingClientRect().right <= innerWidth"
    assert names.evaluate_all(f"(all) => all.every({whole})")


def test_a_finished_run_shows_its_times_items_and_indexed_values(desk, page):
    (run,) = desk.parcels("history", customer="c-history")
    desk.visit(page, "run", saga="parcel", id="history")
    began = page.locator(".timeline li").filter(has_text="depot.pack")
    expect(began).to_contain_text([re.compile(rf'pack \[{box}\].*"box": {box}') for box in range(2)])
    clock = page.evaluate("(at) => new Date(at).toTimeString().slice(0, 8)", run.status().started)
    expect(page.locator(".timeline .clock").first).to_have_text(clock)
    page.get_by_role("link", name="c-history").click()
    expect(page.get_by_label("customer_id")).to_have_value("c-history")
    expect(ids(page)).to_have_text(["history"])


def test_no_reason_is_blank(desk, page):
    desk.bus.start(Claim(), "why-late")
    desk.bus.start(Claim(), "why-paused").pause()
    desk.visit(page, "runs", saga="claim", prefix="why-")
    expect(page.locator("td[data-label=Why]")).to_contain_text(["later than the saga allows", "Somebody paused it"])
    page.get_by_role("link", name="why-paused").click()
    expect(page.locator(".timeline")).to_contain_text("no reason was given")


def test_a_refund_that_keeps_failing_needs_a_person_and_is_not_taken_for_its_step(desk, page):
    desk.bus.start(Rebate(), "rebate-1")
    desk.visit(page, "")
    page.get_by_role("link", name="1 failing run of rebate").click()
    page.get_by_role("link", name="rebate-1").click()
    expect(page.locator(".callout.failing")).to_contain_text("the bank is down")
    expect(page.locator(".timeline li", has_text="retrying").first).to_contain_text("the compensation of")
    desk.bus.resolve("rebate", "rebate-1", step="pay")


def test_one_box_finds_a_customer_in_all_sagas_on_a_phone(desk, page):
    desk.parcels("found-parcel", customer="c-found")
    for number in range(51):
        desk.bus.start(Claim(customer_id="c-found"), f"found-claim-{number:02}")
    page.set_viewport_size(PHONE)
    desk.visit(page, "dead")
    find(page, " \tC-Found\u00a0 ")
    expect(ids(page)).to_have_count(51)
    expect(page.get_by_role("row").filter(has_text="found-parcel")).to_contain_text("customer_id")
    page.get_by_role("link", name="All that match").click()
    page.get_by_role("link", name="Next page").click()
    expect(ids(page)).to_have_text(["found-claim-50"])

    find(page, "found-parcel ")
    expect(page.locator("td[data-label=Matched]")).to_have_text(["ProcessId"])
    find(page, "<b>c-lost</b>")
    expect(page.locator(".callout")).to_have_text(re.compile("Nothing matched.*customer_id"))


def test_a_silent_tracker_is_not_taken_for_no_runs(desk, browser, page):
    desk.parcels("silent", customer="c-silent")
    with tab(browser) as listing, stopped(desk.claims):
        desk.visit(listing, "runs", saga="claim")
        desk.visit(page, "search", q="c-silent")
        expect(ids(page)).to_have_text(["silent"])
        expect(page.locator(".callout.bad")).to_have_text(re.compile("1 saga could not be searched.*claim"))
        expect(heading(listing, "The tracker of claim is not answering")).to_be_visible()
        expect(listing.locator(".empty")).to_be_hidden()
