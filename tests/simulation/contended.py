"""Random plans whose runs get in each other's way: those of `plans`, with locks, correlated waits and limits."""

import random
from functools import cache
from types import SimpleNamespace

from sagabus import Event, Failure, Limit, Lock, Participant, RunInfo
from tests.simulation.plans import KINDS, Maker, message, messages, typed

LOCKS = Lock("doors"), Lock("gates")


@cache
def webhooks(slot):
    paid, declined = (
        message(base, f"provider.{name}{slot}", reference=(str, ...))
        for base, name in ((Event, "paid"), (Failure, "declined"))
    )
    return SimpleNamespace(paid=paid, declined=declined)


def drawn(slot, draw, returns):
    """A step's function whose result differs from run to run."""
    return typed(lambda info: draw(random.Random(f"{info.process_id} {slot}")), returns, info=RunInfo)


class Contended(Maker):
    kinds = KINDS + ["lock"] * 5 + ["correlated"] * 9 + ["child"] * 3 + ["sleep"]

    def __init__(self, rng):
        super().__init__(rng)
        self.left = Participant("left", retention=self.retention())
        self.limit = rng.choice([None, None, Limit(at_once=1), Limit(per_second=0.5), Limit(at_once=2, per_second=2)])
        # Every step takes the key "a" of these, so a child can ask for that with no timeout.
        self.common = [lock for lock in LOCKS if self.chance(0.6)]

    def definitions(self):
        return [*super().definitions(), *([self.left] if self.left.declared else [])]

    def step(self, saga, depth, kind, options, undoable):
        # A lock matters most at the beginning, where it has steps to protect.
        if undoable and not saga.declaration.steps and self.chance(0.5) and saga.declaration.on_failure == "compensate":
            self.own_step(saga, depth, "lock", {})
        if kind == "correlated" and "after" not in options and self.chance(0.5):
            saga.sleep(2)  # time for an event to come early
        if kind in ("lock", "correlated"):
            return self.own_step(saga, depth, kind, options)
        if self.limit and self.slot % 2 == 0 and kind in ("command", "fan-out", "reaction"):
            self.limited(self.slot + 1)
        return super().step(saga, depth, kind, options, undoable)

    def own_step(self, saga, depth, kind, options):
        self.slot += 1
        options = options | {"name": f"{kind}{self.slot}"}
        return self.lock(saga, depth, options) if kind == "lock" else self.correlated(saga, options)

    def lock(self, saga, depth, options):
        lock, timeout = self.rng.choice([LOCKS[0], *LOCKS]), self.rng.choice([None, None, 4, 150])
        common = ["a"] * (lock in self.common)
        most = self.rng.choice([1, 2, 3])
        if depth and not timeout:
            most, timeout = (0, None) if common else (most, 30)
        keys = drawn(self.slot, lambda rng: rng.sample("abc", rng.randint(min(1, most), most)) + common, list[str])
        return saga.lock(lock, keys, timeout=timeout, **options)

    def correlated(self, saga, options):
        events, values = webhooks(self.slot), self.rng.choice([1, 2, 10**9, 10**9])
        value = drawn(self.slot, lambda rng: f"v{rng.randrange(values)}", str)
        options |= self.waiting(events.paid, messages(self.slot).undo, True)
        return saga.wait(events.paid, fails_on=events.declined, key="reference", equals=value, **options)

    def limited(self, slot):
        m = messages(slot)

        async def do(command):
            return m.did()

        async def undo(command):
            return m.undone()

        self.left.handle(typed(do, m.did, command=m.do), limit=self.limit)
        self.left.handle(typed(undo, m.undone, command=m.undo), limit=self.limit)
