"""A saga as a service: the topics that its versions need."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence

from sagabus.log.meta import Meta
from sagabus.participant.declarations import Middleware
from sagabus.participant.local import local_participant
from sagabus.participant.service import ParticipantService
from sagabus.plan.nodes import Plan
from sagabus.plan.versions import Versions
from sagabus.tally import Series
from sagabus.tracker.deploys import awaited, register
from sagabus.tracker.local import LocalTracker
from sagabus.tracker.processor import Observer, TrackerProcessor
from sagabus.wire.messages import BUILT_IN, spec_of
from sagabus.worker.batch import Batch
from sagabus.worker.service import Address, Processor, Service


class Tracker(Service):
    own_inputs = ("commands", "forwarded", "queries", "repairs")
    after_input: Observer | None = None
    """Called after each input that a run gets. The simulator and tests check the run's invariants with it."""

    def __init__(
        self, plans: Sequence[Plan], trace: Observer | None = None, middleware: Sequence[Middleware] = ()
    ) -> None:
        """`trace` is called once a run's end has committed. `middleware` runs around local steps."""
        self.versions = Versions(plans)
        self.name, self._trace = self.versions.name, trace
        self.locks = sorted({node.lock for plan in plans for node in plan.nodes.values() if node.lock})
        reads: set[Address] = set()
        writes: set[Address] = set()
        for plan in self.versions.lines.values():
            nodes = plan.nodes.values()
            commanded = {
                spec_of(command).service for node in nodes for command in (*node.commands, *node.compensations)
            }
            commanded |= {node.lock for node in nodes if node.lock}
            events = [
                plan.start,
                *(
                    cls
                    for n in nodes
                    for each in (n.answers, n.compensation_answers, n.triggers)
                    for cls in each.values()
                ),
            ]
            heard = {spec.service for spec in map(spec_of, events) if not spec.is_command}
            reads |= {(service, "events") for service in (commanded | heard) - {BUILT_IN}}
            writes |= {(service, "commands") for service in commanded}
            writes |= {
                (spec.service, "events")
                for spec in map(spec_of, spec_of(plan.start).answers)
                if spec.service != BUILT_IN
            }
        self._participant, self._middleware = local_participant(list(self.versions.lines.values())), middleware
        self.local = ParticipantService(self._participant, middleware) if self._participant else None
        """The handlers of its local steps. They have no topics, and no worker of their own."""
        self._absent = self.local.name if self.local else ""
        writes.update(self.local.writes if self.local else ())
        self.reads, self.writes = (sorted(each for each in side if each[0] != self._absent) for side in (reads, writes))

    def with_old_participant(self) -> ParticipantService:
        """Release 0.1.0 ran local steps as a service. Its topics hold what became of those that it began."""
        assert self._participant
        self.reads = sorted({*self.reads, (self._participant.name, "events")})
        self.writes = sorted({*self.writes, (self._participant.name, "commands")})
        self._absent = ""
        return ParticipantService(self._participant, self._middleware)

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        await register(self.versions, meta)
        async with self.local.running(meta) if self.local else contextlib.nullcontext():
            yield

    def open(self, batch: Batch, meta: Meta) -> Processor:
        tracker = TrackerProcessor(batch, self.versions, awaited(self.versions, meta), self._trace, self.after_input)
        tracker.engine.effects.absent_participant = self._absent
        return LocalTracker(tracker, self.local.runtime, batch) if self.local else tracker

    def counters(self) -> Iterator[Series]:
        yield from self.local.counters() if self.local else ()
        yield "runs_started", self.name
        for ending in "completed", "compensated", "partial":
            yield "runs_ended", self.name, ending
        yield from (("schedule_times", self.name, outcome) for outcome in ("started", "missed"))
        for plan in self.versions.lines.values():
            yield from [("unmatched_events_expired", self.name)] if plan.keyed_waits else []
            yield from (("compensations", self.name, node.name) for node in plan.nodes.values() if node.compensate)
            yield from (("retries", self.name, node.name) for node in plan.nodes.values() if node.commands)
