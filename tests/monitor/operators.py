"""One operator at each front end.

Each `open_` method looks, and returns a function that confirms. That returns all that the operator is then told.
"""

import os
import pty
import re
import subprocess
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.cli.terminal import SAGABUS, environment, spawn
from tests.monitor.stage import TOKEN, run_path
from tests.support.processes import PATIENCE


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


class AtTheDashboard:
    def __init__(self, monitor, new_tab):
        self._monitor, self._new_tab = monitor, new_tab

    def visit(self, name, **parameters):
        page = self._new_tab()
        page.goto(f"{self._monitor.url}#token={TOKEN}")
        page.goto(f"{self._monitor.url}#/{name}?{urlencode(parameters)}")
        return page

    def open_resolve(self, saga, id):
        page = self.visit("run", saga=saga, id=id)
        press(page, "Resolve")
        page.get_by_label("Why").fill("it happened")

        def confirm():
            press(page, "Resolve this run")
            expect(page.locator("dialog:has([role=alert]:empty)")).to_have_count(0)
            return "".join(page.locator("dialog [role=alert]").all_inner_texts())

        return confirm

    def open_all(self, action, saga, include_paused=False, **filters):
        page = self.visit("runs", saga=saga, **filters)
        press(page, f"{action.title()} all")
        dialog = page.locator("dialog")
        if "Nothing was sent" in (told := dialog.inner_text()):
            return lambda: told
        page.get_by_label("Why").fill("all of them")
        page.get_by_label("Include paused runs").set_checked(include_paused)

        def confirm():
            dialog.get_by_role("button", name=action).click()
            return dialog.filter(has=page.get_by_role("heading", name=" took the ")).inner_text()

        return confirm


class AtTheApi:
    def __init__(self, monitor):
        self._monitor = monitor

    def open_resolve(self, saga, id):
        asked = {"action": "resolve", "seen": self._monitor.read(run_path(saga, id))["revision"]}

        def confirm():
            reply = self._monitor.request("POST", f"{run_path(saga, id)}/repair", asked)
            assert reply.status == (409 if "error" in reply.json else 200)
            return reply.json.get("error", "")

        return confirm

    def open_all(self, action, saga, include_paused=False, **filters):
        runs = self._monitor.read(f"/api/runs?{urlencode({'saga': saga, **filters})}")["runs"]
        seen = {run["process_id"]: run["revision"] for run in runs}
        asked = {"ids": list(seen), "seen": seen, "repair": {"action": action, "step": filters.get("step")}}
        if include_paused:
            asked["include_paused"] = True

        def confirm():
            told = self._monitor.request("POST", f"/api/repairs/{saga}", asked).json
            return told.get("error") or "\n".join(told["refused"].values())

        return confirm


class AtTheCommandLine:
    def __init__(self, settings, stack):
        self._variables = {"SAGABUS_BROKERS": settings.brokers, "SAGABUS_NAMESPACE": settings.namespace}
        self._stack = stack

    def __call__(self, *arguments):
        # Not in this process, where Playwright's event loop may be running.
        return spawn(*arguments, **self._variables)

    def open_resolve(self, saga, id):
        seen = re.search(r"^Revision +(\w+)$", self("show", saga, id).ok().out, re.MULTILINE)[1]

        def confirm():
            ran = self("resolve", saga, id, "--as", "done", "--seen", seen)
            assert ran.status == (4 if ran.err else 0)
            return ran.err

        return confirm

    def open_all(self, action, saga, include_paused=False, **filters):
        command = [*SAGABUS, action, saga, *(f"--{name}={value}" for name, value in filters.items())]
        command += ["--as=done"] * (action == "resolve") + ["--include-paused"] * include_paused
        keyboard, terminal = pty.openpty()
        pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        asking = self._stack.enter_context(subprocess.Popen(command, env=environment(**self._variables), **pipes))
        self._stack.callback(asking.kill)
        for end in keyboard, terminal:
            self._stack.callback(os.close, end)
        shown = b""
        while b"[y/N]" not in shown:
            if not (more := asking.stdout.read1()):
                return shown.decode
            shown += more

        def confirm():
            os.write(keyboard, b"y\n")
            return asking.communicate(timeout=PATIENCE)[0].decode()

        return confirm
