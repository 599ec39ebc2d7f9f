"""What a schedule needs besides when its sagas have business keys: senders, a last look, and judges."""

from collections.abc import Callable, Iterator

from sagabus.client import Client
from sagabus.testing.simulation.claimed import Claimed
from sagabus.testing.simulation.correlating import CorrelationJudge
from sagabus.testing.simulation.locking import LockJudge, keys_left
from sagabus.testing.simulation.webhooks import Webhooks
from sagabus.testing.simulation.world import LONG, Name, World
from sagabus.wire.claims import LockedKey, UnmatchedEvent
from sagabus.wire.requests import RunStatus

# A holder is reminded of its key at least once a day, which makes up for a grant or a release that a tear has lost.
_HEALING = 86400 + LONG


class Contention:
    def __init__(self, world: World, client: Client) -> None:
        self._world, self._client, self._claimed = world, client, Claimed(world)
        self._held: list[LockedKey] = []
        self._unmatched: dict[str, list[UnmatchedEvent]] = {}
        Webhooks(world, client, self._claimed)

    def inspect(self, play_out: Callable[[], None]) -> None:
        """List the keys and events that are still held, as an operator would."""
        world = self._world
        world.choices.calm()
        self._list()
        if world.tears and any(keys_left(world, self._claimed, self._held)):
            world.loop.run_for(_HEALING)
            play_out()
            self._list()

    def violations(self, statuses: dict[Name, RunStatus]) -> Iterator[str]:
        world = self._world
        if world.cast.locks:
            yield from LockJudge(world, self._claimed, statuses).violations()
            yield from keys_left(world, self._claimed, self._held)
        for plan in world.cast.plans.values():
            for node in plan.keyed_waits:
                judge = CorrelationJudge(world, self._claimed, statuses, plan, node)
                yield from judge.violations(self._unmatched[plan.name])

    def _list(self) -> None:
        world, client = self._world, self._client

        async def ask() -> None:
            self._held = [each for lock in world.cast.locks for each in await client.locks(lock)]
            sagas = [name for name, plan in world.cast.plans.items() if plan.keyed_waits]
            self._unmatched = {name: await client.unmatched(name) for name in sagas}

        world.later(0, ask)
        world.loop.run_for(10 * LONG, lambda: not world.unfinished)
