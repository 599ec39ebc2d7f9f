import asyncio
import contextlib
import json
import os
import subprocess
import sys

import pytest

from sagabus import App
from sagabus.contracts.access import Acl
from tests.security.secured import MODULES, NAMESPACE, ROOT, Secured, documented_acls


def invocation(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SAGABUS_")}
    return {"args": [sys.executable, "-m", "sagabus", *arguments], "cwd": ROOT, "env": inherited | environment}


def sagabus(*arguments, **environment):
    return subprocess.run(**invocation(*arguments, **environment), capture_output=True, text=True, timeout=120)


def json_lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(autouse=True)
def ledgers(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LEDGERS", str(tmp_path))


@contextlib.asynccontextmanager
async def running(secured, *definitions):
    async with contextlib.AsyncExitStack() as stack:
        for definition in definitions:
            await stack.enter_async_context(App(definition, settings=secured.settings(definition.name)))
        yield


@pytest.fixture(scope="package")
def secured(java, tmp_path_factory):
    """Set up as docs/security.md says: its ACLs and no others, and topics that an administrator has created."""
    secured = Secured(tmp_path_factory.mktemp("secured"))
    administrator = Acl("admin", "topic", "prefixed", f"{NAMESPACE}.", ("Create", "Describe", "DescribeConfigs"))
    with secured.broker:
        asyncio.run(secured.grant([administrator, *documented_acls()]))
        json_lines(sagabus("topics", "--create", "--partitions=1", "--json", *MODULES, **secured.environment("admin")))
        yield secured
        secured.broker.kill()
