"""`sagabus monitor`."""

import asyncio
import contextlib
import gc
import logging
import os
import re
import secrets
import signal
import socket
from typing import Annotated
from urllib.parse import quote

import typer
import uvloop

from sagabus.cli.options import Json, with_settings
from sagabus.cli.output import say, say_json
from sagabus.client import Client
from sagabus.errors import BadInput, Refused
from sagabus.extras import require_extra
from sagabus.settings import Settings
from sagabus.telemetry import logs
from sagabus.wire.messages import NAME


@with_settings
def monitor(
    settings: Settings,
    sagas: Annotated[list[str], typer.Argument(metavar="SAGA", help="The names of the sagas to follow.")],
    host: Annotated[str, typer.Option(help="On any address but loopback, reads need a token too.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free port.")] = 6066,
    keep: Annotated[int, typer.Option(min=1, max=1_000_000, help="Ended runs that the table keeps per saga.")] = 1000,
    name: Annotated[str, typer.Option(help="Of its group and changelog. Default: this machine's name.")] = "",
    json: Json = False,
) -> None:
    """Serve the dashboard and the HTTP API. SAGABUS_MONITOR_TOKEN allows everything; docs/access.md has the roles."""
    require_extra("monitor", "The monitor", "faust", "jwt", "cryptography")
    from sagabus.monitor.access import is_loopback
    from sagabus.monitor.credentials import MAIN_TOKEN, Credentials

    name = name or re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname()).strip("-")[:80]
    if malformed := [each for each in (*sagas, name) if not NAME.fullmatch(each)]:
        raise BadInput(f"{malformed[0][:100]!r} cannot name a saga or a monitor. Use letters, digits, - and _.")
    credentials, made_up = Credentials(os.environ), None
    if not credentials:
        if not is_loopback(host):
            raise Refused(f"Others can reach {host!r}. Set {MAIN_TOKEN}, such as to: openssl rand -hex 24")
        credentials = Credentials({MAIN_TOKEN: (made_up := secrets.token_urlsafe(24))})

    async def serve() -> None:
        from sagabus.monitor.monitor import Monitor
        from sagabus.monitor.server import serving

        async with Client(settings) as bus:
            app = Monitor(bus, sagas, name, keep)
            async with serving(app, host, port, credentials) as bound:
                _announce(host, bound, made_up, json)
                await _until_signal(asyncio.create_task(app.run()))

    logs.configure()
    # While Kafka is down aiokafka logs dozens of errors a second. The monitor says so itself.
    for library, level in {"faust": "WARNING", "mode": "WARNING", "aiokafka": "CRITICAL"}.items():
        logging.getLogger(library).setLevel(level)
    # The table is many small lists and no cycles, which Python's thresholds would scan again and again.
    gc.set_threshold(50_000, 20, 100)
    uvloop.run(serve())


def _announce(host: str, port: int, token: str | None, json: bool) -> None:
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
    if json:
        say_json({"url": url, "token": token})
    else:
        # A browser sends no server the part after "#".
        say(f"Dashboard: {url}" + (f"#token={quote(token, safe='')}" if token else ""))


async def _until_signal(running: asyncio.Task[None]) -> None:
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running
