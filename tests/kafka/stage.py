"""One namespace on a real broker, with a client, and with apps and processes that end with the test."""

import asyncio
import contextlib
import itertools
from collections import Counter
from pathlib import Path

from sagabus import App, Client, Settings
from sagabus.wire.routing import key_hash
from tests.kafka.services import Count, Journal
from tests.support import until_async
from tests.support.outside import Outside, header
from tests.support.processes import PATIENCE, Processes

COUNTER = "tests.kafka.services"
PARTITIONS = 2
SESSION_TIMEOUT = 3
ENDINGS = {"sagabus.completed", "sagabus.compensated", "sagabus.partial"}


class Running:
    """An app in this process."""

    def __init__(self, app: App) -> None:
        self.app, self._task = app, asyncio.create_task(app.run())

    def metric(self, name: str) -> float:
        samples = (sample for family in self.app.metrics.collect() for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == name)

    async def owning(self, partitions: int) -> None:
        await until_async(lambda: self._ready() and self.metric("sagabus_partitions_owned") == partitions, PATIENCE)

    async def ready(self) -> None:
        await until_async(self._ready, PATIENCE)

    async def ended(self) -> None:
        """Raises what the app did."""
        async with asyncio.timeout(PATIENCE):
            await self._task

    async def stop(self) -> None:
        self.app.stop()
        await self.ended()

    async def cancel(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    def _ready(self) -> bool:
        if self._task.done():
            self._task.result()
        return self.app.ready


class Stage(contextlib.AsyncExitStack):
    def __init__(self, address: str, namespace: str, folder: Path, partitions: int = PARTITIONS) -> None:
        super().__init__()
        self.namespace, self.folder = namespace, folder
        self.settings = Settings(
            brokers=address, namespace=namespace, partitions=partitions, session_timeout=SESSION_TIMEOUT
        )
        self.outside, self.journal, self.bus = Outside(address), Journal(), Client(self.settings)
        self.processes = self.enter_context(Processes(folder, self.settings))
        self.push_async_callback(self.bus.close)

    def topic(self, name: str) -> str:
        return f"{self.namespace}.{name}"

    def launch(self, *definitions, disk: str = "disk", **settings) -> Running:
        settings = self.settings.model_copy(update={"state_dir": self.folder / disk, **settings})
        running = Running(App(*definitions, settings=settings))
        self.push_async_callback(running.cancel)
        return running

    async def start(self, *definitions, **options) -> Running:
        running = self.launch(*definitions, **options)
        await running.ready()
        return running

    async def spawn(self, *modules: str, **environment):
        process = self.processes.start(*modules, **environment)
        await until_async(process.ready, PATIENCE)
        return process

    async def count(self, *keys: str) -> list[int]:
        """Count once more on each key, and return the totals."""
        answers = await asyncio.gather(*(self.bus.call(Count(), key, timeout=PATIENCE) for key in keys))
        return [answer.total for answer in answers]

    async def endings(self, saga: str = "job") -> Counter:
        """How often each ProcessId has ended, by the saga's own topic."""
        records = await self.outside.read(self.topic(f"{saga}.events"))
        return Counter(record.key.decode() for record in records if header(record, "ce_type") in ENDINGS)


def keys_on(partition: int, count: int = 1, of: int = PARTITIONS) -> list[str]:
    keys = (f"key-{number}" for number in itertools.count())
    return list(itertools.islice((key for key in keys if key_hash(key.encode()) % of == partition), count))


async def statuses(runs) -> list[str]:
    return [outcome.status for outcome in await asyncio.gather(*(run.result(PATIENCE) for run in runs))]


KEYS = keys_on(0) + keys_on(1)
"""One on each partition."""
