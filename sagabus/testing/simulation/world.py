"""What one schedule's parts share: the clock, the log, the choices, and the story so far."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sagabus.engine.invariants import check
from sagabus.engine.run import RunState
from sagabus.engine.timers import is_over
from sagabus.log.memory import MemoryCluster
from sagabus.participant.limits import Limit
from sagabus.plan.nodes import Node
from sagabus.testing.loop import VirtualLoop
from sagabus.testing.simulation.cast import Cast
from sagabus.testing.simulation.choices import Choices
from sagabus.testing.simulation.limiting import Provider
from sagabus.testing.simulation.tears import Tears
from sagabus.tracker import Tracker
from sagabus.tracker.runs import HEAD, PART
from sagabus.tracker.stored import read_head, read_part
from sagabus.wire.messages import Message
from sagabus.wire.requests import Entry, RunStatus
from sagabus.worker.rows import row_key

EPOCH = 1_800_000_000
NAMESPACE = "simulation"
# Time for a participant's own retries, which no run shows.
_AFTERMATH = 60
# Longer than common timeouts, and than it takes the default policy to spend a step's retries.
LONG = 100.0
# A longer retention is not waited out: whatever is open meanwhile is sent again every hour.
_LONGEST_RETENTION = 31 * 86400

ENDINGS = ("completed", "compensated", "partial")

Name = tuple[str, str]
"""A saga and a ProcessId."""


@dataclass
class Effect:
    """What one TransactionId did to the world outside, which is taken to be idempotent on that id."""

    id: str
    process_id: str
    type: str
    waits: list[tuple[str, str]] = field(default_factory=list)
    """For what no tracker commanded: the sagas and steps that wait for it."""
    taken_by: set[tuple[str, str, str]] = field(default_factory=set)
    """For an event that finds its run by a field: sagas, ProcessIds and steps."""
    atomic: bool = False
    promised: bool = False
    """A call is bound to act."""
    acted: int = 0
    """Its place in the order of all acts; 0 if it has not."""
    answered: bool = False
    """Its success has been committed."""
    expires: int = 0
    outage_until: float = 0
    put_off_until: float = 0
    undone_by: dict[str, int] = field(default_factory=dict)
    answer: Any = None
    remembered_until: int = 0
    """Its participant keeps a record of it for at least this long."""

    @property
    def happened(self) -> bool:
        return self.answered if self.atomic else bool(self.acted)


@dataclass
class Decision:
    """A repair, and the status that it was decided on."""

    run: Name
    who: str
    seen: RunStatus

    def is_recorded_by(self, entry: Entry) -> bool:
        return entry.kind in ("cancel", "pause", "retry", "resolve") and entry.detail.endswith(f"by {self.who}")


class World:
    def __init__(self, cast: Cast, choices: Choices, may_tear: bool, may_put_off: bool) -> None:
        self.cast, self.choices = cast, choices
        self.may_tear, self.may_put_off = may_tear, may_put_off
        self.situations: Counter[str] = Counter()
        self.providers: dict[Limit, Provider] = {}
        self.downtimes: Counter[str] = Counter()
        """By service, in seconds."""
        self.tears = Tears()
        self.loop = VirtualLoop()
        self.cluster = MemoryCluster(EPOCH, self.loop)
        counts = (1, 2, 2) if cast.contends or choices.has_standbys else (1, 1, 2)
        self.partitions = choices.random.choice(counts) if choices.random else 1
        self.misplaces = self.partitions > 1 and choices.pick((False, True))
        """Answers and signals go to the wrong partition, as from a client with another partitioner."""
        self.story: list[tuple[float, str]] = []
        self.violations: list[str] = []
        self.effects: dict[str, Effect] = {}
        self.runs: dict[Name, RunState] = {}
        """As last committed, by saga and ProcessId. They are kept even when they expire."""
        self.deadlines: dict[Name, int] = {}
        self.wait_ends: dict[tuple[str, str, str], int] = {}
        """By saga, ProcessId and step. A run drops both kinds of time once they have passed."""
        self.decisions: list[Decision] = []
        self.held_off: list[str] = []
        """The commands, in any round, that an operator keeps from happening."""
        self.resolved: set[str] = set()
        """Commands that an operator called done, and that another service undoes. A repeat may still be at work."""
        self.is_operator_at_a_loss = False
        """No repair would be true of a paused run, which therefore stays paused."""
        self.rows: dict[tuple[str, bytes], bytes] = {}
        self.run_changed: list[Callable[[str, RunState], None]] = []
        self.service_torn: list[Callable[[str], None]] = []
        self.unfinished = 0
        """Troubles and handlers that have yet to play out."""
        self.calm_from = 0.0
        self.commits_at: Counter[float] = Counter()
        self._acts = 0
        self._latest: dict[Name, RunState] = {}
        retentions = sorted({each / 1000 for each in cast.retentions.values()})
        # With a margin, as a run's retention counts from its end.
        self._ages = [each + 10 * LONG for each in retentions if each <= _LONGEST_RETENTION]
        self.may_age = bool(self._ages)
        """No trouble has yet lasted past a retention. One for each schedule is enough."""
        self.longest_delay = max(self._ages, default=0) + 20 * LONG
        for service in cast.services:
            if isinstance(service, Tracker):
                service.after_input = self._check

    def outlast_a_retention(self) -> float:
        self.may_age = False
        return self.choices.pick(self._ages)

    def how_long(self) -> float:
        return self.outlast_a_retention() if self.may_age and self.choices.pick((False, False, True)) else LONG

    def may_have_forgotten(self, effect: Effect, within: float = 0) -> bool:
        return 0 < effect.remembered_until < self.cluster.now() + 1000 * within

    def has_outlived_a_retention(self, since: int) -> bool:
        return self.cluster.now() - since >= min(self.cast.retentions.values())

    def was_down_for(self, service: str, milliseconds: int) -> bool:
        return 1000 * self.downtimes[service] >= milliseconds

    def event_for(self, node: Node, expires: int) -> tuple[type[Message], float]:
        """What a wait that has just begun is sent from outside, and after how long."""
        successes, time_left = node.successes, (expires - self.cluster.now()) / 1000
        options = [(cls, 0.0) for cls in (*successes, *(node.answers[name] for name in sorted(node.failures)))]
        late = max(LONG, time_left + 1)
        # An event that finds its run by a field has further to go, so the last moment is worth trying.
        options += [(successes[0], time_left - 0.001)] if node.keys and time_left > 1 else []
        cls, delay = self.choices.choose([*options, (successes[0], late)], 6 if node.keys else 1)
        if delay == late and self.may_age and self.choices.pick((False, False, True)):
            delay += self.outlast_a_retention()
        if (cls, delay) != options[0]:
            self.trouble(
                f'"{node.name}" gets {cls.__name__}{" late" if delay >= late else " just in time" * bool(delay)}', delay
            )
        return cls, delay

    def place(self, partition: int) -> int:
        """Where an answer or a signal is written that belongs on this partition."""
        return (partition + self.misplaces) % self.partitions

    def trouble(self, what: str, lasting: float = 0) -> None:
        self.story.append((self.loop.time(), what))
        self.allow_recovery(lasting)

    def allow_recovery(self, lasting: float = 0) -> None:
        """Runs are given time to recover from now, or from the end of what is to last."""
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

    def committed_rows(self, service: str, changes: list[tuple[bytes, bytes | None]]) -> None:
        self.rows.update(((service, key), value) for key, value in changes if value)
        for key, value in changes if service in self.cast.plans else ():
            if not key.startswith(HEAD.encode()):
                continue
            # A run can finish a late compensation and expire within one commit, and then no row shows its last state.
            name = service, key[1:].decode()
            if (
                not value
                and (last := self._latest.get(name))
                and not last.spill
                and not is_over(self.runs.get(name, last))
            ):
                self.runs[name] = last
            elif value and (run := self._load(*name, value)).token:
                self.runs[service, run.process_id] = run
                self._keep_times((service, run.process_id), run)
                for listener in self.run_changed:
                    listener(service, run)

    def _check(self, saga: str, run: RunState) -> None:
        self._latest[saga, run.process_id] = run
        self.violations += [f"The state of {run.process_id} breaks a rule of sagabus: {rule}" for rule in check(run)]

    def _keep_times(self, name: Name, run: RunState) -> None:
        if run.deadline:
            self.deadlines[name] = run.deadline
        for pending in run.operations.values():
            if pending.kind in ("wait", "lock") and pending.expires:
                self.wait_ends[*name, pending.step] = pending.expires

    def _load(self, saga: str, process_id: str, value: bytes) -> RunState:
        return read_head(process_id, value, lambda: _CommittedParts(self.rows, saga, process_id))


@dataclass
class _CommittedParts:
    rows: dict[tuple[str, bytes], bytes]
    saga: str
    process_id: str

    def get(self, key: str) -> Any:
        value = self.rows.get((self.saga, row_key(PART, self.process_id, key)))
        return value and read_part(key, value)

    def drop(self, key: str) -> None:
        raise RuntimeError("The simulator only reads runs.")


def item_of(transaction_id: str) -> str:
    """What all rounds of one command, and of its compensation, have in common."""
    return transaction_id.rpartition(":")[0]


def is_forgotten(reason: str) -> bool:
    """Whether a service says that it cannot know, because its record may have expired."""
    return "sent longer ago than" in reason
