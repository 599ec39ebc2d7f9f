"""The mix of runs, and a sender that keeps at it through faults."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from random import Random

from chaos.messages import Audit, Fate, Order, Rental, Signed, Sweep, Transfer, Trip
from sagabus import Client, Run, Unavailable
from sagabus.log.reading import read

ACCOUNTS = [f"account-{number}" for number in range(500)]
TILLS = [f"till-{number}" for number in range(250)]
"""The accounts that are used only under a lock."""

_SAGAS: dict[type[Order], float] = {Transfer: 0.87, Trip: 0.1, Rental: 0.03}
# So many runs in a row have one till, which makes rentals wait for each other.
_NEIGHBOURS = 64
_FATES: dict[Fate, float] = {"fine": 0.84, "refused": 0.1, "flaky": 0.02, "slow": 0.04}
# Runs sent and not yet ended: enough for full batches, and for work to go on beside a stalled partition.
_WINDOW = 20_000
_PATIENCE = 180
_STARTED = b"sagabus.started"
_ENDINGS = b"sagabus.completed", b"sagabus.compensated"


def orders(seed: int) -> Iterator[Order]:
    chance = Random(f"{seed} runs")
    for run in count():
        (cls,) = chance.choices(list(_SAGAS), list(_SAGAS.values()))
        (fate,) = chance.choices(list(_FATES), list(_FATES.values()))
        account = TILLS[run // _NEIGHBOURS % len(TILLS)] if cls is Rental else chance.choice(ACCOUNTS)
        yield cls(run=run, account=account, fate="fine" if fate == "slow" and cls is not Trip else fate)


def is_signed_late(run: int) -> bool:
    """Whether a rental's event is sent after its start, or before."""
    return run % 2 == 1


async def sign(bus: Client, runs: Iterable[int]) -> None:
    events = [Signed(contract=f"contract-{run}", run=run) for run in runs]
    await insist(lambda: asyncio.gather(*(bus.publish(each, idempotency_key=each.contract) for each in events)))


async def start(bus: Client, batch: Sequence[Order]) -> list[Run]:
    await sign(bus, (each.run for each in batch if isinstance(each, Rental) and not is_signed_late(each.run)))
    return await insist(lambda: bus.start_many({str(order.run): order for order in batch}))


async def set_schedules(bus: Client, count: int) -> list[str]:
    """Each starts a run every minute."""
    names = [f"round-{number}" for number in range(count)]
    await insist(lambda: asyncio.gather(*(bus.schedule(name, Sweep(), cron="* * * * *") for name in names)))
    return names


class Load:
    def __init__(self, bus: Client, seed: int, folder: Path) -> None:
        self.bus, self.sent, self.ended = bus, 0, 0
        self._orders, self._folder, self._ledger = orders(seed), folder, folder / "starts.ledger"
        self._unsigned: asyncio.Queue[list[int]] = asyncio.Queue()
        self._sweeps = Counter[bytes | None]()
        """How many lifecycle events of each type the scheduled runs have had."""
        self._ordered: list[tuple[Fate, asyncio.Event]] = []
        self._watched: dict[bytes | None, asyncio.Event] = {}
        self._ledger.touch()

    @property
    def has_orders(self) -> bool:
        """Whether a fault waits for a run to be sent."""
        return bool(self._ordered)

    @contextlib.asynccontextmanager
    async def scheduling(self, count: int) -> AsyncIterator[None]:
        """On the way out it waits for the scheduled runs, and writes down which times were due."""
        earliest = time.time()
        names = await set_schedules(self.bus, count)
        since = time.time()
        yield
        until = time.time()
        with contextlib.suppress(Unavailable):  # the checker will find them left
            await insist(lambda: asyncio.gather(*(self.bus.unschedule("sweep", name) for name in names)))
        with (self._folder / "schedules.ledger").open("w") as ledger:
            ledger.writelines(f"{name} {earliest} {since} {until} {time.time()}\n" for name in names)
        due = count * int(until // 60 - since // 60)
        await _await_none(lambda: max(due, self._sweeps[_STARTED]) - self._sweeps[_ENDINGS[0]])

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
            batch[0] = Transfer(run=batch[0].run, account=ACCOUNTS[0], fate=fate)
        await start(self.bus, batch)
        with self._ledger.open("a") as ledger:
            ledger.writelines(f"{order.run} {type(order).__name__.lower()} {order.fate}\n" for order in batch)
        self.sent += len(batch)

    async def follow(self) -> None:
        """Notes which runs start and end. That only sets the pace: the checker reads the topics for itself."""
        topics = self.bus.connection.topics
        sagas = {topics.name(saga, "events"): saga for saga in ("transfer", "trip", "rental", "sweep")}
        partitions = [(topic, number) for topic in sagas for number in range(topics.partitions)]
        async for (topic, _), records in read(topics.log, dict.fromkeys(partitions, 0)):
            events = [(record.key, dict(record.headers)["ce_type"]) for record in records]
            if sagas[topic] == "sweep":
                self._sweeps.update(type for _, type in events)
                continue
            if sagas[topic] == "rental":
                # A rental claims its contract in the transaction in which it starts.
                self._unsigned.put_nowait([int(key) for key, type in events if key and type == _STARTED])
            keys = [key for key, type in events if type in _ENDINGS]
            self.ended += len(keys)
            for key in self._watched.keys() & keys:
                self._watched.pop(key).set()
            await asyncio.sleep(0.02)  # fewer and larger fetches leave the processors to the services

    async def sign_late(self) -> None:
        while True:
            runs = await self._unsigned.get()
            await asyncio.sleep(0.5)
            while not self._unsigned.empty():
                runs += self._unsigned.get_nowait()
            await sign(self.bus, filter(is_signed_late, runs))

    async def drain(self) -> None:
        await _await_none(lambda: self.sent - self.ended)

    async def take_stock(self) -> None:
        """Each account states its balance, and the services list what should be gone by now."""
        bus, left = self.bus, ["unknown: the services did not answer"]

        async def list_left() -> None:
            left[:] = [
                *(f"key {each.key} of run {each.process_id}" for each in await bus.locks("till-lock")),
                *(f"event {each.value}" for each in await bus.unmatched("rental")),
                *(f"schedule {each.name}" for each in await bus.schedules("sweep")),
            ]

        with contextlib.suppress(Unavailable):  # the checker will miss the audits
            await insist(lambda: asyncio.gather(*(bus.call(Audit(account=each)) for each in ACCOUNTS + TILLS)))
            # A key is given back a moment after its run has ended.
            deadline = time.monotonic() + 30
            await insist(list_left)
            while left and time.monotonic() < deadline:
                await asyncio.sleep(1)
                await insist(list_left)
        (self._folder / "left").write_text("".join(f"{line}\n" for line in left))


async def _await_none(count_open: Callable[[], int]) -> None:
    """Until no run is open, or none has ended for a long time."""
    last, since = count_open(), time.monotonic()
    while (now := count_open()) > 0 and time.monotonic() < since + _PATIENCE:
        if now != last:
            last, since = now, time.monotonic()
        await asyncio.sleep(0.2)


async def insist[T](attempt: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return await attempt()
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.2)
