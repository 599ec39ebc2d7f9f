"""Each role in Chromium: with a token, and signed in behind a TLS proxy."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.monitor.access.callers import SECRET, TOKENS, stuck_run
from tests.monitor.access.nginx import NAME, nginx
from tests.monitor.browser import tab
from tests.monitor.operators import press
from tests.monitor.stage import run_path
from tests.support import until

each_way = pytest.mark.parametrize("way", ["token", "proxy"])


@pytest.fixture
def page(browser):
    with tab(browser, ignore_https_errors=True) as page:
        yield page


@pytest.fixture(scope="module")
def proxy(monitor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nginx")
    with nginx(folder, monitor.port) as (url, elsewhere):
        yield SimpleNamespace(url=url, elsewhere=elsewhere, log=folder / "access.log")


@pytest.fixture
def enter(page, monitor, proxy, signer):
    """Opens the dashboard in a role."""

    def enter(way, role, prefix="/sagas/"):
        if way == "token":
            return page.goto(f"{monitor.url}#token={TOKENS[role]}")
        cookie = {"name": "session", "value": signer.sign(role), "domain": NAME, "path": "/"}
        page.context.add_cookies([cookie | {"secure": True, "httpOnly": True, "sameSite": "None"}])
        page.goto(proxy.url + prefix)

    return enter


def open_run(page, process_id):
    page.get_by_role("link", name=process_id, exact=True).first.click()
    expect(page.locator("#status")).to_contain_text("stuck")


@each_way
def test_a_viewer_sees_where_a_run_is_stuck_but_no_payload_and_no_repair(monitor, page, enter, way):
    stuck_run(monitor, process_id := f"viewed-by-{way}")
    monitor.request("POST", run_path("vault", process_id) + "/repair", {"action": "pause", "why": SECRET})
    enter(way, "view")
    open_run(page, process_id)
    expect(page.locator(".node.stuck")).to_have_attribute("data-step", "seal")
    expect(page.locator(".timeline")).to_contain_text("The payload is hidden")
    expect(page.locator("#caller")).to_contain_text("may view, without payloads")
    expect(page.locator("main")).not_to_contain_text("no reason was given")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    assert SECRET not in page.content()


@each_way
def test_with_payloads_a_viewer_reads_why_but_still_cannot_repair(monitor, page, enter, way):
    stuck_run(monitor, process_id := f"read-by-{way}")
    enter(way, "payloads")
    open_run(page, process_id)
    expect(page.locator(".callout.stuck")).to_contain_text(f"cannot unseal {SECRET}")
    expect(page.locator(".timeline pre").first).to_contain_text(SECRET)
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)


@each_way
def test_a_sender_is_told_that_it_may_not_look(page, enter, way):
    enter(way, "send")
    expect(page.locator("#caller")).to_contain_text("may only send")
    expect(page.locator("body")).to_contain_text('This needs the role "view"')
    expect(page.locator("body")).not_to_contain_text("vault")


@pytest.mark.parametrize(("way", "prefix"), [("token", ""), ("proxy", "/"), ("proxy", "/sagas/")])
def test_a_repairer_repairs_under_the_right_name(monitor, page, enter, way, prefix):
    stuck_run(monitor, process_id := f"mended-by-{way}-{len(prefix)}")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    enter(way, "repair", prefix)
    open_run(page, process_id)
    press(page, "Resolve")
    page.get_by_label("Why").fill("opened by hand")
    if way == "token":
        page.get_by_label("Your name").fill("bob")
    else:
        expect(page.get_by_label("Your name")).to_have_count(0)
    press(page, "Resolve this run")
    expect(page.locator("#status")).to_have_text("compensated")
    who = "bob (unverified)" if way == "token" else "ann@example.com"
    expect(page.locator(".timeline")).to_contain_text(f"by {who}: opened by hand")
    assert all(url.startswith(page.url.partition("#")[0]) for url in asked)


def test_behind_tls_nothing_shows_until_a_token_is_given(page, proxy):
    page.goto(f"{proxy.url}/sagas/")
    expect(page.get_by_role("dialog")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("vault")
    page.get_by_role("dialog").get_by_label("Token").fill(TOKENS["view"])
    press(page, "Continue")
    expect(page.get_by_role("navigation")).to_contain_text("vault")


def test_a_stream_passes_the_proxy_unbuffered(monitor, page, enter):
    enter("proxy", "view")
    page.evaluate("""() => new Promise((open) => {
        const source = new EventSource("api/progress?run=watched&status=stuck");
        source.addEventListener("progress", ({ data }) => (document.body.dataset.heard = JSON.parse(data).stuck));
        source.onopen = () => open();
    })""")
    stuck_run(monitor, "watched")
    expect(page.locator("body")).to_have_attribute("data-heard", "(hidden)")


def test_another_site_cannot_repair_with_the_proxy_s_cookie(monitor, page, enter, proxy):
    stuck_run(monitor, "wanted")
    enter("proxy", "repair")
    page.goto(proxy.elsewhere)
    path = run_path("vault", "wanted") + "/repair"
    page.evaluate(
        """async (action) => {
        await fetch(action, { method: "POST", mode: "no-cors", credentials: "include", body: '{"action": "pause"}' })
            .catch(() => {});
        const form = Object.assign(document.createElement("form"), { action, method: "POST", enctype: "text/plain" });
        const halves = { name: '{"action": "pause", "why": "', value: '"}' };
        form.append(Object.assign(document.createElement("input"), halves));
        document.body.appendChild(form).submit();
    }""",
        proxy.url + path,
    )

    def both():
        lines = [line.split() for line in proxy.log.read_text().splitlines() if line.startswith(f"POST {path}")]
        return len(lines) == 2 and lines

    assert [(status, len(cookie) > 100) for _, _, status, cookie in until(both)] == [("403", True)] * 2
    assert not monitor.read(run_path("vault", "wanted"))["paused"]
