"""A saga as a service: the topics that its versions need."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence

from sagabus.log.meta import Meta
from sagabus.plan.nodes import Plan
from sagabus.plan.versions import Versions
from sagabus.tally import Series
from sagabus.tracker.deploys import awaited_types, register
from sagabus.tracker.processor import Observer, TrackerProcessor
from sagabus.wire.messages import BUILT_IN, spec_of
from sagabus.worker.batch import Batch
from sagabus.worker.service import Address, Service


class Tracker(Service):
    own_inputs = ("commands", "forwarded", "queries", "repairs")
    after_input: Observer | None = None
    """Called after each input that a run gets. The simulator and tests check the run's invariants with it."""

    def __init__(self, plans: Sequence[Plan], trace: Observer | None = None) -> None:
        """`trace` is called once a run's end has committed."""
        self.versions = Versions(plans)
        self.name, self._trace = self.versions.name, trace
        reads: set[Address] = set()
        writes: set[Address] = set()
        for plan in self.versions.lines.values():
            nodes = plan.nodes.values()
            commanded = {
                spec_of(command).service for node in nodes for command in (*node.commands, *node.compensations)
            }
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
        self.reads, self.writes = sorted(reads), sorted(writes)

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        await register(self.versions, meta)
        yield

    def open(self, batch: Batch, meta: Meta) -> TrackerProcessor:
        return TrackerProcessor(batch, self.versions, awaited_types(meta), self._trace, self.after_input)

    def counters(self) -> Iterator[Series]:
        yield "runs_started", self.name
        for ending in "completed", "compensated", "partial":
            yield "runs_ended", self.name, ending
        for plan in self.versions.lines.values():
            yield from (("compensations", self.name, node.name) for node in plan.nodes.values() if node.compensate)
            yield from (("retries", self.name, node.name) for node in plan.nodes.values() if node.commands)
