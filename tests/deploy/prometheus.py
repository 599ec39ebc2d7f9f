"""A real Prometheus, with the shipped configuration and rules."""

import contextlib
import json
import re
import subprocess
import urllib.request
from urllib.parse import urlencode

import yaml

from sagabus.broker import HOST, free_ports
from tests.support import require, until
from tests.support.processes import PATIENCE, ROOT

# Longer ranges only remember what happened, such as a process's starts, which are no quicker in a test.
_UNDER_TEN_MINUTES = re.compile(r"(?:(?<=for: )|(?<=\[))(\d)m\b")


@contextlib.contextmanager
def prometheus(folder, ports, minute=60):
    """Yields a function that calls its API. In the rules' short waits and ranges, a minute lasts `minute` seconds."""
    config = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"{HOST}:{port}" for port in ports]}]
    (folder / "prometheus.yml").write_text(yaml.dump(config))
    for name in config["rule_files"]:
        rules = (ROOT / "deploy" / name).read_text()
        (folder / name).write_text(_UNDER_TEN_MINUTES.sub(lambda it: f"{int(it[1]) * minute}s", rules))
    address = f"{HOST}:{free_ports(1)[0]}"

    def ask(route, **parameters):
        with urllib.request.urlopen(f"http://{address}/api/v1/{route}?{urlencode(parameters)}", timeout=30) as reply:
            return json.load(reply)["data"]

    def answers():
        with contextlib.suppress(OSError):
            return len(ask("query", query="up == 1")["result"]) == len(ports)

    command = [require("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder) as process:
        try:
            until(answers, PATIENCE, "Prometheus to scrape")
            yield ask
        finally:
            process.kill()
