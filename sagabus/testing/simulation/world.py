"""What one schedule's parts share: the clock, the log, the choices, and the story so far."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sagabus.engine.state import Run, revive_part
from sagabus.log.memory import MemoryCluster
from sagabus.testing.loop import VirtualLoop
from sagabus.testing.simulation.cast import Cast
from sagabus.testing.simulation.choices import Choices
from sagabus.tracker.runs import HEAD, PART
from sagabus.worker import rows

EPOCH = 1_800_000_000
NAMESPACE = "simulation"
# Time for a participant's own retries, which no run shows.
_AFTERMATH = 60


@dataclass
class Effect:
    """What one TransactionId did to the world outside, which is taken to be idempotent on that id."""

    id: str
    process_id: str
    type: str
    waits: list[tuple[str, str]] = field(default_factory=list)
    """For what no tracker commanded: the sagas and steps that wait for it."""
    atomic: bool = False
    promised: bool = False
    """A call is bound to act."""
    acted: int = 0
    """Its place in the order of all acts; 0 if it has not."""
    answered: bool = False
    """Its success has been committed."""
    expires: int = 0
    outage_until: float = 0
    undone_by: dict[str, int] = field(default_factory=dict)


class World:
    def __init__(self, cast: Cast, choices: Choices) -> None:
        self.cast, self.choices = cast, choices
        self.loop = VirtualLoop()
        self.cluster = MemoryCluster(EPOCH, self.loop)
        self.partitions = choices.random.choice((1, 1, 2)) if choices.random else 1
        self.story: list[tuple[float, str]] = []
        self.violations: list[str] = []
        self.effects: dict[str, Effect] = {}
        self.runs: dict[tuple[str, str], Run] = {}
        """As last committed, by saga and ProcessId. They are kept even when they expire."""
        self.rows: dict[tuple[str, bytes], bytes] = {}
        self.run_changed: list[Callable[[str, Run], None]] = []
        self.unfinished = 0
        """Troubles and handlers that have yet to play out."""
        self.calm_from = 0.0
        self.commits_at: Counter[float] = Counter()
        self._acts = 0

    def trouble(self, what: str, lasting: float = 0) -> None:
        self.story.append((self.loop.time(), what))
        self.calm_from = max(self.calm_from, self.loop.time() + lasting + _AFTERMATH)

    def later(self, seconds: float, action: Callable[[], Any]) -> None:
        async def act() -> None:
            try:
                await asyncio.sleep(seconds)
                if asyncio.iscoroutine(result := action()):
                    await result
            except Exception as error:
                self.violations.append(f"The simulation itself failed: {error!r}")
            finally:
                self.unfinished -= 1

        self.unfinished += 1
        self.loop.create_task(act())

    def next_act(self) -> int:
        self._acts += 1
        return self._acts

    def committed_rows(self, service: str, changes: list[tuple[bytes, bytes]]) -> None:
        self.rows.update(((service, key), value) for key, value in changes)
        for key, value in changes if service in self.cast.plans else ():
            if key.startswith(HEAD.encode()) and (run := self._load(service, key[1:].decode(), value)).token:
                self.runs[service, run._process_id] = run
                for listener in self.run_changed:
                    listener(service, run)

    def _load(self, saga: str, process_id: str, value: bytes) -> Run:
        def fetch(key: str) -> Any:
            part = self.rows.get((saga, rows.row_key(PART, process_id, key)))
            return part and revive_part(key, rows.unpack(part))

        run = Run.load(process_id, rows.unpack(value))
        run._fetch = fetch
        return run
