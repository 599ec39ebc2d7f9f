import functools
import http.server
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.monitor.browser import chromium, tab
from tests.monitor.operators import press
from tests.monitor.stage import MARKUP, TOKEN, run_path


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


def test_from_a_stuck_refund_to_its_cause_to_its_end(monitor, page):
    monitor.begin("checkout", "order-17", {"fate": "refund fails"})
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{monitor.url}#token={TOKEN}")
    page.get_by_role("link", name="order-17").click()

    expect(page.locator(".callout.stuck")).to_contain_text("ConnectionError: the card processor answered 503")
    expect(page.locator(".callout.warn")).to_contain_text("No carrier serves this address.")
    expect(page.locator(".node.stuck")).to_have_attribute("data-step", "charge")
    expect(page.get_by_role("row").filter(has_text="compensation").get_by_role("cell").nth(2)).to_have_text("3")

    press(page, "Resolve")
    page.get_by_label("Why").fill("refunded by phone")
    page.get_by_label("Your name").fill("on call")
    press(page, "Resolve this run")

    expect(page.locator("#status")).to_have_text("compensated")
    expect(page.locator(".timeline")).to_contain_text("as done by on call: refunded by phone")
    expect(page.locator(".node[data-step=reserve] .mark")).to_have_text("undone")
    assert TOKEN not in page.url
    assert all(url.startswith(monitor.url) for url in asked)


def test_markup_is_text_and_numbers_are_exact(monitor, page):
    note = MARKUP.replace('"', '\\"')
    digits = '"serial": 123456789012345678901234567890, "amount": 0.1000000000000000000001'
    monitor.begin("checkout", MARKUP, f'{{"fate": "refund fails", "note": "{note}", {digits}}}')
    monitor.reaches("checkout", MARKUP, "stuck")
    page.goto(f"{monitor.url}#/runs?saga=checkout&prefix={quote(MARKUP)}")
    page.get_by_role("link", name=MARKUP).click()

    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator(".callout.stuck")).to_contain_text(MARKUP)
    start = page.locator(".timeline pre").first
    for text in note, "123456789012345678901234567890", "0.1000000000000000000001":
        expect(start).to_contain_text(text)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.hacked") is None


def test_a_dead_letter_is_shown_as_text_and_replayed(monitor, page):
    assert monitor.request("POST", run_path("checkout", "<b>dead</b>"), {"serial": "<i>one</i>"}).status == 400
    page.goto(f"{monitor.url}#token={TOKEN}")
    page.get_by_role("link", name="Dead letters").click()
    rows = page.get_by_role("row").filter(has_text="<b>dead</b>")
    rows.get_by_role("link").click()
    expect(page.locator("pre")).to_have_text('{"serial": "<i>one</i>"}')
    press(page, "Replay")
    press(page, "Replay this letter")
    press(page, "Close")
    page.go_back()
    page.get_by_role("link", name="all").click()
    expect(rows).to_have_count(2)


def test_a_step_leads_to_its_runs_which_are_repaired_together_once_the_token_is_given(monitor, page):
    for number in range(3):
        monitor.begin("loan", f"together-{number}")
    page.goto(f"{monitor.url}#/saga?saga=loan")
    page.locator(".node.running[data-step=approval]").click()
    page.get_by_label("ProcessId begins with").fill("together-")
    press(page, "Search")
    expect(page.get_by_role("heading", name="3 runs", exact=True)).to_be_visible()

    press(page, "Cancel all")
    expect(page.locator("dialog pre")).to_have_text(
        " ".join(f"together-{number} at approval, identity" for number in range(3))
    )
    monitor.begin("loan", "together-late")
    page.get_by_label("Why").fill("the offer is withdrawn")
    press(page, "Cancel 3 runs")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Continue")

    expect(page.get_by_role("heading", name="3 runs took the cancel")).to_be_visible()
    monitor.reaches("loan", "together-2", "compensated")
    assert monitor.read(run_path("loan", "together-late"))["status"] == "running"


def test_a_refused_repair_says_why_and_keeps_what_was_typed(monitor, page):
    monitor.begin("loan", "refused")
    page.goto(f"{monitor.url}#token={TOKEN}")
    page.goto(f"{monitor.url}#/run?saga=loan&id=refused")
    press(page, "Resolve")
    page.get_by_label("Why").fill("approved by letter")
    press(page, "Resolve this run")
    expect(page.locator("dialog [role=alert]")).to_contain_text('Later steps need the answer of "approval"')
    page.get_by_label("The answer as JSON").fill('{"limit": 5}')
    press(page, "Resolve this run")
    expect(page.locator(".node[data-step=approval] .mark")).to_have_text("succeeded")


def test_a_question_does_not_outlive_its_page(monitor, page):
    monitor.begin("loan", "left")
    page.goto(f"{monitor.url}#/saga?saga=loan")
    page.goto(f"{monitor.url}#/run?saga=loan&id=left")
    press(page, "Cancel")
    expect(page.locator("dialog")).to_have_count(1)
    page.go_back()
    expect(page.locator("dialog")).to_have_count(0)


def test_a_page_of_another_origin_can_neither_read_nor_act(monitor, page, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"{monitor.url}#token={TOKEN}")
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    attempt = "([url, options]) => fetch(url, options).then((reply) => reply.text(), () => 'blocked')"
    assert page.evaluate(attempt, [f"{monitor.url}api/sagas", {}]) == "blocked"
    for options in {"mode": "no-cors"}, {"headers": {"Authorization": f"Bearer {TOKEN}"}}:
        page.evaluate(attempt, [f"{monitor.url}api/runs/loan/forged", {"method": "POST", "body": "{}", **options}])
    assert monitor.request("GET", run_path("loan", "forged")).status == 404
