"""Keeping a verdict on every tracker and participant, none of which is believed once it is old."""

import asyncio
import contextlib
from collections.abc import Callable

from sagabus.client import Client
from sagabus.errors import Refused, Unavailable
from sagabus.log.kafka.observer import KafkaObserver
from sagabus.monitor.feed import LIVE_MS, Feed
from sagabus.monitor.pulse import Pulse, Verdict
from sagabus.monitor.roster import Listing, roster

_LOOK_SECONDS = 1
_GIVE_UP_SECONDS = 30
# Kafka logs each request that it denies.
_REFUSED_SECONDS = 3

_UNSEEN = Verdict("unknown", "The monitor has no recent word of it from Kafka.")


class Services:
    def __init__(self, bus: Client, sagas: list[str], feed: Callable[[], Feed]) -> None:
        """`feed` raises `Unavailable` while there is no table."""
        self._bus, self._topics, self._feed = bus, bus.connection.topics, feed
        self._listed = {each.name: each for each in roster(dict.fromkeys(sagas, ()))}
        self._verdicts: dict[str, tuple[int, Verdict]] = {}
        """Each with the time at which its evidence was asked for."""
        self._listed_at = 0

    @property
    def current_at(self) -> int | None:
        """The time of the oldest evidence behind `verdicts`."""
        return min(self._listed_at, *(self._verdicts.get(name, (0,))[0] for name in self._listed)) or None

    def verdicts(self) -> list[tuple[Listing, Verdict]]:
        now = self._topics.log.now()
        fresh = {name: verdict for name, (at, verdict) in self._verdicts.items() if now - at < LIVE_MS}
        return [(service, fresh.get(name, _UNSEEN)) for name, service in self._listed.items()]

    async def run(self) -> None:
        """Until cancelled. Each service has a task, so that one with a silent broker holds up no other."""
        watching: dict[str, asyncio.Task[None]] = {}
        with contextlib.closing(KafkaObserver(self._bus.settings)) as observer:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._list()
                    for name in watching.keys() - self._listed.keys():
                        watching.pop(name).cancel()
                    for name in self._listed.keys() - watching.keys():
                        watching[name] = tasks.create_task(self._watch(name, observer))
                    await asyncio.sleep(_LOOK_SECONDS)

    def _list(self) -> None:
        with contextlib.suppress(Unavailable):
            feed = self._feed()
            self._listed = {each.name: each for each in roster({saga: feed.plans_in_use(saga) for saga in feed.metas})}
            self._listed_at = self._topics.log.now()

    async def _watch(self, name: str, observer: KafkaObserver) -> None:
        pulse = Pulse(self._topics, observer, name)
        while True:
            now = self._topics.log.now()
            try:
                async with asyncio.timeout(_GIVE_UP_SECONDS):
                    self._verdicts[name] = now, await pulse.take(self._listed[name])
            except Refused as error:
                self._verdicts[name] = now, Verdict("unknown", f"The monitor cannot watch it. {error}")
                await asyncio.sleep(_REFUSED_SECONDS)
            except Unavailable, TimeoutError:
                # An outage of Kafka must not count as the service's silence.
                pulse = Pulse(self._topics, observer, name)
            await asyncio.sleep(_LOOK_SECONDS)
