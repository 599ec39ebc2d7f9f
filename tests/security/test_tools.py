"""The command line and the monitor under the documented ACLs."""

import asyncio
import json
import subprocess
import urllib.request

from consumers.checkout import checkout
from consumers.payments import payments
from consumers.shipping import shipping
from consumers.stock import stock
from sagabus import Client
from sagabus.broker import HOST, free_ports
from tests.security.conftest import invocation, json_lines, running, sagabus
from tests.security.secured import documented_acls, password
from tests.support import until

ORDER = '{"order_id": "2", "sku": "mug", "amount": "9.50", "country": "DE"}'


async def test_the_command_line(secured):
    async def as_user(role, *arguments):
        return await asyncio.to_thread(sagabus, *arguments, "--json", **secured.environment(f"checkout.{role}"))

    async with running(secured, checkout, stock, payments, shipping):
        (outcome,) = json_lines(await as_user("starter", "send", "checkout.place", ORDER, "--id=by-cli", "--wait"))
        assert outcome["status"] == "completed"
        (listed,) = json_lines(await as_user("operator", "list", "checkout", "--prefix=by-cli"))
        assert listed["process_id"] == "by-cli"
        assert (await as_user("operator", "dead", "list", "checkout")).returncode == 0
        json_lines(await as_user("operator", "locks", "order-lock"))
        (shown,) = json_lines(await as_user("starter", "show", "checkout", "by-cli"))
        assert shown["status"] == "completed"
        denied = await as_user("starter", "cancel", "checkout", "by-cli")
        assert denied.returncode and "shop.checkout.repairs" in denied.stderr


def test_the_monitor(secured, tmp_path):
    operator = [acl._replace(user="monitor") for acl in documented_acls() if acl.user == "checkout.operator"]
    asyncio.run(secured.grant([*operator, *documented_acls("The monitor")]))
    (port,), log = free_ports(1), tmp_path / "monitor.log"
    started = invocation("monitor", "checkout", f"--port={port}", "--name=one", **secured.environment("monitor"))

    def is_ready():
        assert monitor.poll() is None, log.read_text()
        try:
            return urllib.request.urlopen(f"http://{HOST}:{port}/readyz", timeout=10).read()
        except OSError:
            return False

    def tracker():
        return json.load(urllib.request.urlopen(f"http://{HOST}:{port}/api/services", timeout=10))["services"][0]

    with log.open("w") as output, subprocess.Popen(**started, stdout=output, stderr=output) as monitor:
        try:
            until(is_ready, 120)
            until(lambda: asyncio.run(has_saved(secured)), 60)
            until(lambda: "ACL" in tracker()["note"], 60)
            assert tracker()["state"] == "unknown"
            watching = documented_acls("Watching services")
            asyncio.run(secured.grant([acl._replace(operations=("Describe",)) for acl in watching]))
            until(lambda: tracker()["state"] == "silent", 60)
            asyncio.run(secured.grant(watching))
            until(lambda: tracker()["waiting"] is not None, 60)
        finally:
            monitor.kill()
    assert password("monitor") not in log.read_text()
    assert "Authorization" not in log.read_text()


async def has_saved(secured):
    async with Client(secured.settings("monitor")) as bus:
        log = bus.connection.log
        (changelog,) = [name for name in await log.partition_counts() if ".monitor." in name]
        return (await log.ends([(changelog, 0)]))[changelog, 0] > 0
