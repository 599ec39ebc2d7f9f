"""The mix of runs, and a sender that keeps at it through faults."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import count, islice
from pathlib import Path
from random import Random

from chaos.messages import Audit, Fate, Order, Transfer, Trip
from sagabus import Client, Unavailable
from sagabus.log.reading import read

ACCOUNTS = [f"account-{number}" for number in range(500)]

_TRIPS = 0.1
_FATES: dict[Fate, float] = {"fine": 0.84, "refused": 0.1, "flaky": 0.02, "slow": 0.04}
# Runs sent and not yet ended: enough for full batches, and for work to go on beside a stalled partition.
_WINDOW = 20_000
_PATIENCE = 180
_ENDINGS = b"sagabus.completed", b"sagabus.compensated"


def orders(seed: int) -> Iterator[Order]:
    chance = Random(f"{seed} runs")
    for run in count():
        cls = Trip if chance.random() < _TRIPS else Transfer
        (fate,) = chance.choices(list(_FATES), list(_FATES.values()))
        yield cls(run=run, account=chance.choice(ACCOUNTS), fate="fine" if (cls, fate) == (Transfer, "slow") else fate)


class Load:
    def __init__(self, bus: Client, seed: int, ledger: Path) -> None:
        self.sent = self.ended = 0
        self._bus, self._orders, self._ledger = bus, orders(seed), ledger
        self._ordered: list[tuple[Fate, asyncio.Event]] = []
        self._watched: dict[bytes | None, asyncio.Event] = {}
        ledger.touch()

    async def run_one(self, fate: Fate, seconds: float) -> bool:
        """Makes the next run a transfer with that fate. Returns whether it has ended in that time."""
        self._ordered.append((fate, ended := asyncio.Event()))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), seconds)
        return ended.is_set()

    async def send(self, most: int) -> None:
        """Once this returns, Kafka has acknowledged the starts, and they are in the ledger."""
        batch = list(islice(self._orders, max(0, min(most, self.ended + _WINDOW - self.sent))))
        if batch and self._ordered:
            fate, self._watched[b"%d" % batch[0].run] = self._ordered.pop(0)
            batch[0] = Transfer(run=batch[0].run, account=batch[0].account, fate=fate)
        await _insist(lambda: self._bus.start_many({str(order.run): order for order in batch}))
        with self._ledger.open("a") as ledger:
            ledger.writelines(f"{order.run} {type(order).__name__.lower()} {order.fate}\n" for order in batch)
        self.sent += len(batch)

    async def follow(self) -> None:
        """Notes which runs end. That only sets the pace: the checker reads the topics for itself."""
        topics = self._bus.connection.topics
        events = [(topics.name(saga, "events"), n) for saga in ("transfer", "trip") for n in range(topics.partitions)]
        async for _, records in read(topics.log, dict.fromkeys(events, 0)):
            keys = [record.key for record in records if dict(record.headers)["ce_type"] in _ENDINGS]
            self.ended += len(keys)
            for key in self._watched.keys() & keys:
                self._watched.pop(key).set()
            await asyncio.sleep(0.02)  # fewer and larger fetches leave the processors to the services

    async def drain(self) -> None:
        """Until every run has ended, or none has for a long time. Then each account states its balance."""
        ended, since = self.ended, time.monotonic()
        while self.ended < self.sent and time.monotonic() < since + _PATIENCE:
            if self.ended != ended:
                ended, since = self.ended, time.monotonic()
            await asyncio.sleep(0.2)
        with contextlib.suppress(Unavailable):  # the checker will miss the audits
            await _insist(lambda: asyncio.gather(*(self._bus.call(Audit(account=each)) for each in ACCOUNTS)))


async def _insist(attempt: Callable[[], Awaitable[object]]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            await attempt()
            return
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.2)
