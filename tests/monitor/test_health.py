"""The dashboard while something is wrong: it must say so, and never that all is well."""

import asyncio
import re
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from sagabus import Client, Payload
from tests.monitor.browser import chromium, tab
from tests.monitor.depot.messages import Deliver
from tests.monitor.depot.ticket import LONG_NAMES, Escalated, Open
from tests.monitor.stage import TOKEN, Stage, run_path
from tests.support import until
from tests.support.cluster import FavouredBroker
from tests.support.processes import PATIENCE

DEPOT = "tests.monitor.depot"
PARTICIPANTS = ["courier", "packer", "picker"]
ALL_WELL = "Nothing needs a person"
PHONE = {"viewport": {"width": 400, "height": 800}}


def with_client(stage, job):
    """In a thread, since Playwright has this one's event loop."""

    async def run():
        async with Client(stage.settings) as bus:
            return await job(bus)

    with ThreadPoolExecutor() as threads:
        return threads.submit(asyncio.run, run()).result()


def deliver(stage, count, **fields):
    starts = {uuid.uuid4().hex: Deliver(**fields) for _ in range(count)}
    with_client(stage, lambda bus: bus.start_many(starts))


def service(monitor, name):
    return next(each for each in monitor.read("/api/services")["services"] if each["name"] == name)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def depot(java, tmp_path_factory):
    """On a Kafka of its own, which one test stops. Each other test mends what it breaks."""
    folder = tmp_path_factory.mktemp("health")
    with FavouredBroker(folder / "kafka") as kafka, Stage(folder, kafka.address, "depot") as stage:
        services = {name: stage.start(f"{DEPOT}.{name}") for name in ("delivery", *PARTICIPANTS)}
        monitor = stage.monitor("delivery", "--name", "m")
        stage.wait_ready()
        yield SimpleNamespace(kafka=kafka, stage=stage, monitor=monitor, **services)
        kafka.kill()


@pytest.fixture
def page(browser, depot):
    """The overview, once all is well again after the last test."""
    with tab(browser) as page:
        page.goto(f"{depot.monitor.url}#token={TOKEN}")
        expect(page.get_by_text(ALL_WELL)).to_be_visible()
        yield page


def test_ended_runs_are_counted_and_rates_have_units(depot, page):
    deliver(depot.stage, 1)
    expect(page.locator(".tile.completed b")).to_have_text("1")
    expect(page.locator(".tile.compensated b")).to_have_text("0")
    expect(page.locator(".legend .started")).to_contain_text("/s started")
    listed = [(each["name"], each["kind"], each["state"]) for each in depot.monitor.read("/api/services")["services"]]
    assert listed == [("delivery", "tracker", "working"), *((name, "participant", "working") for name in PARTICIPANTS)]


def test_a_stopped_tracker_shows_with_the_orders_that_wait(depot, page):
    assert depot.delivery.stop() == 0
    expect(page.get_by_role("link", name="delivery is not answering: no input waits")).to_be_visible()
    deliver(depot.stage, 42)
    page.get_by_role("link", name="delivery is not answering: 42 messages wait").click()
    expect(page.get_by_role("row").filter(has_text="delivery")).to_contain_text("No process runs it")
    assert depot.monitor.metric("sagabus_monitor_input_waiting", service="delivery") == 42
    assert depot.monitor.metric("sagabus_monitor_service_state", service="delivery", state="silent") == 1
    page.goto(f"{depot.monitor.url}#/saga?saga=delivery")
    expect(page.locator("#notice")).to_have_text("delivery is not answering.")
    depot.delivery.start()


def test_participants_that_are_killed_frozen_and_blocked_show_and_a_busy_tracker_does_not(depot, page, tmp_path):
    """Together, since each takes seconds to show."""
    (block := tmp_path / "block").touch()
    deliver(depot.stage, 1, blocks_while=str(block))

    def only_the_courier_is_awaited():
        return [each["step"] for each in depot.monitor.read("/api/sagas/delivery")["at_step"]] == ["carry"]

    # The other two have this command in their checkpoints, and not yet in the offsets that they report.
    until(only_the_courier_is_awaited, PATIENCE)
    depot.picker.kill()
    depot.packer.signal(signal.SIGSTOP)
    for _ in range(3):
        deliver(depot.stage, 14)
    second_tracker, states = depot.stage.start(f"{DEPOT}.delivery"), set()

    def the_block_shows():
        # The tracker is always behind by the offsets that it reports, and goes through a rebalance.
        depot.monitor.read("/api/counts/delivery")
        states.add(service(depot.monitor, "delivery")["state"])
        return service(depot.monitor, "courier")["state"] == "silent" and second_tracker.ready()

    until(the_block_shows, PATIENCE)
    assert states == {"working"}
    for name in "picker", "packer":
        expect(page.get_by_role("link", name=f"{name} is not answering: 42 messages wait")).to_be_visible()
    # The blocking command may have been stored before its handler began.
    blocked = re.compile("courier is not answering: 4[23] messages wait.*Its event loop may be blocked")
    expect(page.locator(".concerns")).to_contain_text(blocked)
    block.unlink()
    depot.picker.start()
    depot.packer.signal(signal.SIGCONT)


def test_a_frozen_monitor_gives_the_age_of_its_figures_on_a_phone_too(depot, page, browser):
    with tab(browser, **PHONE) as phone, tab(browser) as hidden:
        for each in phone, hidden:
            each.goto(depot.monitor.url)
            expect(each.get_by_text(ALL_WELL)).to_be_visible()
            expect(each.locator("#health")).to_be_in_viewport()
        # Headless Chromium has no tab that is really hidden.
        hidden.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
        depot.monitor.signal(signal.SIGSTOP)
        try:
            for each in page, phone:
                expect(each.locator("#health")).to_contain_text("No answer")
                expect(each.get_by_text(ALL_WELL)).to_have_count(0)
            expect(phone.locator("#notice")).to_contain_text(re.compile(r"The figures are ([89]|\d\d) s old"))
            # Before any request could have come back.
            shown = hidden.evaluate("""async () => {
                delete document.hidden;
                document.dispatchEvent(new Event("visibilitychange"));
                await new Promise((resolve) => setTimeout(resolve));
                return document.body.innerText;
            }""")
            assert ("s old" in shown, ALL_WELL in shown, "Live" in shown) == (True, False, False)
        finally:
            depot.monitor.signal(signal.SIGCONT)
        expect(phone.locator("#health .good")).to_have_text("Live")


def test_a_paused_run_shows_and_links_to_its_list(depot, page):
    depot.monitor.begin("delivery", "held", {"takes": 3})
    repair = f"{run_path('delivery', 'held')}/repair"
    assert depot.monitor.request("POST", repair, {"action": "pause", "why": "to look"}).status == 200
    page.get_by_role("link", name="1 paused run of delivery").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("held")
    assert depot.monitor.request("POST", repair, {"action": "retry", "why": "it is fine"}).status == 200


def test_after_a_restart_the_runs_that_are_kept_and_listed_are_those_that_ended_last(depot, page):
    deliver(depot.stage, 300)
    until(lambda: not depot.monitor.read("/api/counts/delivery")["running"], PATIENCE)
    last = [f"last-{number}" for number in range(8)]
    for process_id in last:
        depot.monitor.begin("delivery", process_id)
        depot.monitor.reaches("delivery", process_id, "completed")
    fresh = depot.stage.monitor("delivery", "--name", "fresh", "--keep", "8").wait_ready()
    page.goto(f"{fresh.url}#/saga?saga=delivery")
    expect(page.locator(".card", has_text="Ended lately").locator("tbody a")).to_have_text(last[::-1])
    total = fresh.read("/api/counts/delivery")["completed"]
    until(lambda: fresh.read("/api/sagas/delivery?seconds=600")["throughput"]["total"]["completed"] == total, PATIENCE)
    fresh.kill()


def test_the_graph_of_a_saga_whose_participant_has_never_run(depot, browser):
    tracker, monitor = depot.stage.start(f"{DEPOT}.ticket"), depot.stage.monitor("ticket", "typo", "--name", "t")
    tracker.wait_ready()
    monitor.wait_ready()

    def escalate(process_id):
        with_client(depot.stage, lambda bus: bus.start(Open(), process_id))
        with_client(depot.stage, lambda bus: bus.signal("ticket", process_id, Escalated()))

    escalate("first")
    with tab(browser, **PHONE) as page:
        page.goto(f"{monitor.url}#/saga?saga=ticket")
        expect(page.locator("[data-step=page] .mark")).to_have_text(["1 overdue", "1 running"])
        expect(page.locator("[data-step=mail] .mark")).to_have_text(["no runs"])
        for name in LONG_NAMES:
            node = page.locator(f"[data-step={name}]")
            expect(node.locator(".name")).to_have_text(name)
            label, note = node.locator(".name").bounding_box(), node.locator(".note").bounding_box()
            assert label["x"] + label["width"] < note["x"]

        page.locator("[data-step=page]").focus()
        frame = page.locator(".scroll", has=page.locator(".graph")).element_handle()
        assert (scrolled := frame.evaluate("(frame) => frame.scrollLeft")) > 0
        escalate("second")
        expect(page.locator("[data-step=page] .mark")).to_have_text(["2 overdue", "2 running"])
        expect(page.locator("[data-step=page]")).to_be_focused()
        assert frame.evaluate("(frame) => frame.scrollLeft") == scrolled

        page.get_by_role("link", name="All overdue runs").click()
        expect(page.locator("tbody a")).to_have_text(["first", "second"])
        page.get_by_role("link", name="Services", exact=True).click()
        for name in "staff", "typo":
            expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("It has never run")
    tracker.kill()
    monitor.kill()


def test_a_dead_letter_shows_and_then_a_stopped_kafka_leaves_a_gap(depot, page):
    """The last, since it leaves both as they are."""
    unreadable = Payload(type="delivery.deliver", text='{"takes": "ages"}')
    with_client(depot.stage, lambda bus: bus.start(unreadable, "unreadable"))
    page.get_by_role("link", name="1 open dead letter of delivery").click()
    expect(page.locator("tbody tr")).to_contain_text("unreadable")
    page.go_back()

    depot.kafka.kill()
    expect(page.locator("#health")).to_contain_text("Behind")
    for doubt in "Whether runs are stuck", "Whether 4 services are answering", "Whether there are dead letters":
        expect(page.get_by_role("link", name=doubt)).to_be_visible()
    expect(page.locator(".chart .gap")).to_be_visible()
    points = depot.monitor.read("/api/sagas/delivery?seconds=60")["throughput"]["points"]
    assert (points[0]["started"] is None, points[-1]["started"] is None) == (False, True)
