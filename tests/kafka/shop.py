"""The example shop as processes under load, and the audit of what they did."""

import asyncio
import itertools
from collections import Counter, defaultdict

from consumers import load
from sagabus import Outcome
from schemas.checkout import PlaceOrder
from tests.kafka.stage import ENDINGS, Stage
from tests.support import until_async
from tests.support.outside import header

SAGAS = ["checkout", "returns"]
SERVICES = [*SAGAS, "stock", "payments", "shipping"]
PATIENCE = 600


class Shop:
    def __init__(self, stage: Stage, runs: int) -> None:
        self.starts = load.starts(runs)
        self._stage, self._unsent, self._results = stage, iter(self.starts.items()), []

    @property
    def in_flight(self) -> int:
        return sum(not result.done() for result in self._results)

    async def send(self, count: int) -> None:
        for run in await self._stage.bus.start_many(dict(itertools.islice(self._unsent, count))):
            self._results.append(asyncio.create_task(run.result()))

    async def finish(self, watch) -> None:
        """Send the rest, and call `watch` until every run has ended."""
        await self.send(len(self.starts))
        while self.in_flight:
            before = self.in_flight
            await until_async(lambda before=before: watch() or self.in_flight < before, PATIENCE, "a run to end")

    async def audit(self) -> str:
        """By the topics, as another client reads them, and by the ledgers."""
        events = defaultdict(list)
        for saga in SAGAS:
            for record in await self._stage.outside.read(self._stage.topic(f"{saga}.events")):
                if (type := header(record, "ce_type")) in {"sagabus.started", *ENDINGS}:
                    events[record.key.decode()].append(type.removeprefix("sagabus."))
        assert events.keys() == self.starts.keys()
        wrong = {id: seen for id, seen in events.items() if seen[0] != "started" or len(seen) != 2}
        assert not wrong, f"{len(wrong)} runs did not start and end exactly once, such as {next(iter(wrong.items()))}"
        for (id, start), result in zip(self.starts.items(), self._results, strict=True):
            outcome = result.result()
            assert outcome.status == events[id][1], f"The client and the topic disagree on {id}"
            timed_out = isinstance(start, PlaceOrder) and outcome.cause and outcome.cause.kind == "timeout"
            assert timed_out or (outcome.status == "compensated") == _is_flawed(start), (id, outcome)
        for service in SERVICES:
            assert await self._stage.outside.read(self._stage.topic(f"{service}.dead")) == []
        balanced = load.check(self.starts, {id: Outcome(status=seen[1]) for id, seen in events.items()})
        return f"{dict(Counter(seen[1] for seen in events.values()))}, each once. {balanced}"


def _is_flawed(start) -> bool:
    return any(flaw.items() <= dict(start).items() for flaw in load.FLAWS)
