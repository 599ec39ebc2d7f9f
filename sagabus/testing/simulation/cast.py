"""Who takes part in a simulation: the user's sagas and participants, and stand-ins for whatever is missing."""

from collections.abc import Iterable, Sequence
from typing import Any

from sagabus.app import Definition, build_services, participants_in
from sagabus.errors import DefinitionError
from sagabus.participant import Middleware, Participant
from sagabus.participant.service import ParticipantService
from sagabus.plan.nodes import Node, Plan
from sagabus.plan.saga import Saga
from sagabus.testing.simulation.examples import Examples
from sagabus.testing.stubs import with_stubs
from sagabus.tracker import Tracker
from sagabus.wire.messages import Command, Message, spec_of
from sagabus.worker.service import Service


class Cast:
    def __init__(
        self,
        definitions: Iterable[Definition],
        examples: Iterable[Message],
        middleware: Sequence[Middleware],
        innermost: Middleware,
    ) -> None:
        """`innermost` runs inside all other middleware, in participants that have a limit."""
        self.examples = Examples(examples)
        given = [each for each in definitions if isinstance(each, Saga | Participant)]
        real = build_services(given)
        self.versions = {each.name: each.versions for each in real if isinstance(each, Tracker)}
        self.plans = {name: versions.newest for name, versions in self.versions.items()}
        if not self.plans:
            raise DefinitionError("There is no saga to simulate. Give one, beside any participants.")
        handlers = [handler for each in participants_in(real) for handler in each.handlers]
        nodes = [node for plan in self.plans.values() for node in plan.nodes.values()]
        sent = list(dict.fromkeys(cls for node in nodes for cls in (*node.commands, *node.compensations)))
        taken = {cls for handler in handlers for cls in handler.takes} | {plan.start for plan in self.plans.values()}
        self.stubbed = [cls for cls in sent if cls not in taken]
        stubs: dict[type[Command[Any]], list[Any]] = {cls: [self._stand_in] for cls in self.stubbed}
        everyone = with_stubs(given, stubs)
        self.services = build_services(everyone, middleware)
        self._participants = {each.name: each for each in everyone if isinstance(each, Participant)}
        self._middleware, self._innermost = middleware, innermost
        self.locks = sorted({node.lock for node in nodes if node.lock})
        self.limited = [each.name for each in participants_in(self.services) if each.limits]
        self.contends = bool(self.limited) or any(node.keys for node in nodes)
        """Its runs can get in each other's way."""
        self.handlers = {
            (each.name, spec_of(cls).type): handler
            for each in participants_in(self.services)
            for handler in each.handlers
            for cls in handler.takes
        }
        self.produced = {cls for handler in handlers if not handler.takes_commands for cls in handler.returns}
        """What a real participant publishes by itself. Any other event that is awaited comes from outside."""
        self.retentions = {name: plan.retention for name, plan in self.plans.items()}
        self.retentions |= {each.name: each.retention for each in participants_in(self.services)}
        """In milliseconds."""
        triggers = [cls for handler in handlers if not handler.takes_commands for cls in handler.takes]
        triggers += [plan.start for plan in self.plans.values() if not plan.starts_with_command]
        self.triggers = {spec_of(cls).type for cls in triggers}
        """Events that start a run or a handler. An event bears no age, so a copy after `retention` counts as new."""
        self.roots = [plan for plan in self.plans.values() if plan.start not in sent] or list(self.plans.values())
        self.starts = [(plan, start) for plan in self.roots for start in self.examples.all_of(plan.start)]

    def waits_for(self, classes: Iterable[type[Message]]) -> list[tuple[Plan, Node]]:
        types = [spec_of(cls).type for cls in classes]
        found = [
            (plan, node, name) for plan in self.plans.values() for name in types for node in plan.waits.get(name, ())
        ]
        return [(plan, node) for plan, node, name in found if name not in node.failures]

    def is_awaited_from_outside(self, node: Node) -> bool:
        reactions = (each for plan in self.plans.values() for each in plan.nodes.values() if each.kind == "reaction")
        answers = (cls for each in reactions for cls in each.answers.values())
        return not {*self.produced, *answers}.intersection(node.successes)

    def for_one_process(self, service: Service) -> Service:
        """Processes share a service's object, unless that holds a process's share of a limit."""
        if service.name not in self.limited:
            return service
        own = ParticipantService(self._participants[service.name], self._middleware)
        for handler in own.handlers:
            handler.middleware = (*handler.middleware, self._innermost)
        return own

    def _stand_in(self, command: Command[Any]) -> Any:
        successes = [cls for cls in spec_of(type(command)).answers if not spec_of(cls).is_failure]
        return self.examples.one(successes[0], command.model_dump(mode="json")) if successes else None
