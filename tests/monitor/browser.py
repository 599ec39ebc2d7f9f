"""The system's Chromium, driven by Playwright."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.support import require
from tests.support.processes import PATIENCE

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=1000 * PATIENCE / 2)


@contextlib.contextmanager
def chromium():
    # The whole browser builds a window, with its toolbar, for each test, which costs more than the test does.
    path = shutil.which("chromium-headless-shell") or require("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


@contextlib.contextmanager
def tab(browser, **options):
    """Fails on any exception in the page, and on anything that the content security policy had to block."""
    with browser.new_context(**{"viewport": {"width": 1360, "height": 860}, **options}) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(1000 * PATIENCE / 2)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        assert not faults
