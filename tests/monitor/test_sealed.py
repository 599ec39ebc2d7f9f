"""A sealed value on the dashboard and in `sagabus show`, which have no key."""

from playwright.sync_api import expect

from sagabus import Vault
from tests.cli.terminal import spawn
from tests.monitor.browser import tab
from tests.monitor.stage import TOKEN
from tests.sealed.kit import HOME

address = Vault.in_memory().seal(HOME, subject="c7")


def test_a_sealed_value_is_shown_as_sealed(stage, monitor, browser):
    lookalikes = {"note": "<sealed>", "envelope": {"sealed": "with wax"}}
    monitor.begin("checkout", "sealed-1", {"address": address.model_dump(), **lookalikes})
    monitor.reaches("checkout", "sealed-1", "completed")

    with tab(browser) as page:
        page.goto(f"{monitor.url}#token={TOKEN}")
        page.goto(f"{monitor.url}#/run?saga=checkout&id=sealed-1")
        start = page.locator(".timeline pre").first
        expect(start.locator(".badge")).to_have_text(["sealed"])
        expect(start).to_contain_text("with wax")
        assert address.sealed not in page.content()

    where = "--brokers", stage.settings.brokers, "--namespace", stage.settings.namespace
    shown = spawn("show", "checkout", "sealed-1", *where).ok().out
    assert "<sealed>," in shown and "with wax" in shown and address.sealed not in shown
