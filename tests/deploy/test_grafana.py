"""The Grafana dashboard's queries, asked of a real Prometheus that scrapes the example shop under the demo's load."""

import contextlib
import json
import math
import re

from consumers.load import starts
from sagabus import Client
from tests.deploy.prometheus import prometheus
from tests.monitor.stage import Stage
from tests.support import until_async
from tests.support.processes import PATIENCE, ROOT

DASHBOARD = json.loads((ROOT / "deploy/grafana.json").read_text())
VARIABLES = {"$saga": ".+", "$service": ".+", "$__rate_interval": "1m", "$__range": "30m"}
MODULES = [f"consumers.{name}" for name in ("checkout", "returns", "stock", "payments", "shipping")]


def queries():
    for variable in DASHBOARD["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]):
            yield f'{found[1]}{{{found[2]}!=""}}'
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            yield re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])


async def test_every_query_returns_data(broker, namespace, tmp_path):
    with Stage(tmp_path, broker.address, namespace) as stage:
        processes = [stage.start(*MODULES), stage.monitor("checkout", "returns")]
        stage.wait_ready()
        with prometheus(tmp_path, [process.port for process in processes]) as ask:
            silent = set(queries())

            def has_data(query):
                return any(not math.isnan(float(each["value"][1])) for each in ask("query", query=query)["result"])

            async def all_have_data():
                orders = {id: start for id, start in starts(28).items() if id.startswith("order-")}
                for run in await bus.start_many(orders):
                    await run.result(PATIENCE)
                silent.difference_update([query for query in silent if has_data(query)])
                return not silent

            assert len(silent) > 20
            async with Client(stage.settings) as bus:
                with contextlib.suppress(AssertionError):
                    await until_async(all_have_data, PATIENCE)
            assert silent == set()
