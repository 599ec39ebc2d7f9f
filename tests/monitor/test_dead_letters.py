"""The work list of dead letters, over HTTP and in Chromium."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from sagabus import Client
from tests.monitor.browser import chromium, tab
from tests.monitor.operators import press
from tests.monitor.post import Deliver
from tests.monitor.stage import TOKEN, Stage
from tests.support import until

VIEW_TOKEN = "a-token-that-may-only-view"
VIEWER = {"Authorization": f"Bearer {VIEW_TOKEN}"}


class Office:
    def __init__(self, stage, folder):
        self._settings, self._folder = stage.settings, folder
        self.worker = stage.start("tests.monitor.post", POST=folder)
        self.monitor = stage.monitor("errand", SAGABUS_MONITOR_VIEW_TOKEN=VIEW_TOKEN)
        stage.wait_ready()

    def lose(self, prefix, count, route):
        """Returns the new letters, once they are all there."""

        async def send():
            async with Client(self._settings) as bus:
                await asyncio.gather(*(bus.send(Deliver(route=route), f"{prefix}-{n}") for n in range(count)))

        before = self.search(f"q={prefix}")["total"]
        with ThreadPoolExecutor() as pool:  # Playwright has a loop running on this thread
            pool.submit(asyncio.run, send()).result()
        until(lambda: self.search(f"q={prefix}")["total"] == before + count)
        return self.search(f"q={prefix}&limit=1000")["letters"]

    def mend(self, route):
        (self._folder / route).touch()

    def search(self, query):
        return self.monitor.read(f"/api/dead?{query}")


@pytest.fixture(scope="module")
def office(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("post")
    with Stage(folder, broker.address, f"test-{uuid.uuid4().hex[:12]}") as stage:
        yield Office(stage, folder)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_counts_follow_a_dismissal_and_two_requests_at_once_act_once(office):
    def counts():
        return office.monitor.read("/api/dead/counts")["services"].get("post")

    ids = [letter["id"] for letter in office.lose("raced", 20, "nowhere")]
    whole = office.search("service=post")
    until(lambda: counts() == {"open": whole["states"]["open"], "total": whole["total"]})

    def dismiss(who):
        return office.monitor.request("POST", "/api/dead/post/dismiss", {"ids": ids, "who": who, "why": "junk"}).json

    with ThreadPoolExecutor() as pool:
        ann, bob = pool.map(dismiss, ["ann", "bob"])
    assert sorted(ann["done"] + bob["done"]) == sorted(ids)
    assert bob["left"] == dict.fromkeys(ann["done"], "It was dismissed by ann.")
    assert ann["left"] == dict.fromkeys(bob["done"], "It was dismissed by bob.")
    until(lambda: counts() == {"open": whole["states"]["open"] - 20, "total": whole["total"]})


def test_a_viewer_cannot_search_the_reasons_that_it_cannot_see(office):
    (letter,) = office.lose("private", 1, "Secretville")
    office.monitor.request(
        "POST", "/api/dead/post/dismiss", {"ids": [letter["id"]], "who": "ann", "why": "Secretville"}
    )
    assert office.search("q=%20secretville%0A")["total"] == 1
    by_reason, by_id = (
        office.monitor.request("GET", f"/api/dead?q={q}", None, VIEWER) for q in ("secretville", "private")
    )
    assert (by_reason.json["total"], sum(by_reason.json["states"].values())) == (0, 0)
    (shown,) = by_id.json["letters"]
    assert (shown["state"], shown["marks"][0]["who"], b"Secretville" in by_id.body) == ("dismissed", "ann", False)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "/api/dead?state=closed", None, 400, "'state'"),
        ("GET", "/api/dead?after=7", None, 400, "the last page"),
        ("POST", "/api/dead/post/dismiss", {"ids": []}, 400, "ids"),
        ("POST", "/api/dead/post/replay", {"ids": ["0-999999"]}, 404, "no dead letter 0-999999"),
        ("POST", "/api/dead/nobody/dismiss", {"ids": ["0-0"]}, 404, "No service 'nobody'"),
    ],
)
def test_a_bad_request_is_told_its_cause(office, method, path, body, status, cause):
    reply = office.monitor.request(method, path, body)
    assert (reply.status, cause in reply.json["error"]) == (status, True), reply.body


def test_a_flood_is_paged_and_replayed_by_the_typed_filter_with_what_came_of_it(office, browser):
    office.lose("flood-a", 110, "Ayr")
    office.lose("flood-b", 5, "Bath")
    office.lose("bystander", 1, "Ayr")
    with tab(browser) as page:
        page.goto(f"{office.monitor.url}#token={TOKEN}")
        page.goto(f"{office.monitor.url}#/dead?q=flood")
        expect(page.get_by_role("heading", name="115 open letters")).to_be_visible()
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("tbody tr")).to_have_count(15)

        office.worker.stop()
        office.mend("Ayr")
        page.get_by_label("ProcessId, type or reason").fill("  FLOOD- ")
        press(page, "Replay all")
        dialog = page.locator("dialog")
        expect(dialog.locator(".facts")).to_contain_text("FLOOD-")
        page.get_by_label("Why").fill("the van is back")
        page.get_by_label("Your name").fill("ann")
        press(page, "Replay 115 letters")
        expect(dialog).to_contain_text("115 letters sent to the service")
        expect(dialog).to_contain_text("115 waiting for the service")
        office.worker.start()
        expect(dialog).to_contain_text("110 taken by the service")
        dialog.get_by_role("link", name="5 failed again").click()

        expect(page.get_by_role("heading", name="5 failed letters")).to_be_visible()
        page.locator("tbody tr a").first.click()
        expect(page.get_by_role("row").filter(has_text="Replayed: failed again")).to_contain_text("annthe van is back")
        page.locator(".callout.warn a").click()
        press(page, "Dismiss")
        page.get_by_label("Why").fill("Bath is closed")
        press(page, "Dismiss this letter")
        press(page, "Close")
        expect(page.locator(".badge")).to_have_text("dismissed")
    assert office.search("q=bystander")["letters"][0]["state"] == "open"


def test_a_viewer_is_offered_no_action(office, browser):
    office.lose("viewed", 1, "Secretville")
    with tab(browser) as page:
        page.goto(f"{office.monitor.url}#token={VIEW_TOKEN}")
        page.goto(f"{office.monitor.url}#/dead?q=viewed")
        expect(page.get_by_label("ProcessId or type")).to_have_value("viewed")
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.locator("main button")).to_have_text(["Search"])
        page.locator("tbody tr a").click()
        expect(page.locator("main")).to_contain_text("you may not see payloads")
        expect(page.locator("main button")).to_have_count(0)
