"""A real `sagabus monitor` process beside the test shop, and plain HTTP to talk to it."""

import contextlib
import http.client
import json
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import quote

from sagabus import Settings
from sagabus.broker import HOST
from tests.support import until
from tests.support.processes import PATIENCE, ROOT, Process, Processes

TOKEN = "a-token-for-the-tests"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
SHOP = "tests.monitor.shop"
MARKUP = '<img src=x onerror="window.hacked=1"></td><script>window.hacked=1</script>'


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class MonitorProcess(Process):
    """Its `modules` are the arguments of `sagabus monitor`."""

    def start(self):
        command = [sys.executable, "-m", "sagabus", "monitor", "--port", str(self.port), *self.modules]
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(command, cwd=self.cwd, env=self.environment, stdout=log, stderr=log)
        return self

    @property
    def url(self):
        return f"http://{HOST}:{self.port}/"

    def request(self, method, path, body=None, headers=AUTHORIZED):
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def read(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, reply.body
        return reply.json

    def counts(self, saga):
        """By the table; None while there is none."""
        return json.loads(self.get(f"/api/sagas/{saga}") or "{}").get("counts")

    def wait_deployed(self):
        until(lambda: all(saga["graphs"] for saga in self.read("/api/sagas")["sagas"]), PATIENCE, "the sagas' graphs")

    def begin(self, saga, process_id, payload=None):
        reply = self.request("POST", run_path(saga, process_id), payload or {})
        assert reply.status == 202, reply.body

    def reaches(self, saga, process_id, status):
        def there():
            return (run := self.request("GET", run_path(saga, process_id)).json).get("status") == status and run

        return until(there, PATIENCE, f"{process_id} to be {status}")

    @contextlib.contextmanager
    def events(self, path, headers=AUTHORIZED):
        """Yields an iterator of (name, data), once the subscription holds."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)) as connection:
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                assert response.status == 200, response.read()
                yield _events(response)


def _events(lines):
    name = None
    for line in lines:
        if line.startswith(b"event: "):
            name = line[7:].decode().strip()
        elif line.startswith(b"data: "):
            yield name, json.loads(line[6:])


def run_path(saga, process_id):
    return f"/api/runs/{saga}/{quote(process_id, safe='')}"


class Stage(Processes):
    def __init__(self, folder, brokers, namespace):
        self.settings = Settings(brokers=brokers, namespace=namespace, partitions=2, session_timeout=6)
        super().__init__(folder, self.settings, SAGABUS_MONITOR_TOKEN=TOKEN)

    def monitor(self, *arguments, **environment):
        variables = {name: str(value) for name, value in {**self._environment, **environment}.items()}
        self.all.append(MonitorProcess(arguments, self._folder / f"process-{len(self.all)}", variables, ROOT))
        return self.all[-1]
