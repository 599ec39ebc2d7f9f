"""The messages of some modules, and which service sends and receives each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Literal, NamedTuple

from sagabus.app import build_services
from sagabus.contracts.changes import breaking_changes
from sagabus.contracts.schema import schema_of
from sagabus.discovery import definitions_in
from sagabus.errors import DefinitionError
from sagabus.participant.service import ParticipantService
from sagabus.plan.nodes import Plan
from sagabus.tracker import Tracker
from sagabus.wire.builtin import Compensated, Completed, Done, Errored, Failed, Later, Partial, Started, Stuck
from sagabus.wire.messages import BUILT_IN, Message, is_message, spec_of
from sagabus.wire.routing import home_of
from sagabus.worker.service import Address, Service

Action = Literal["send", "receive"]


class Flow(NamedTuple):
    service: str
    action: Action
    address: Address
    cls: type[Message]


@dataclass(frozen=True)
class Catalog:
    messages: dict[str, type[Message]]
    """By type, in order, without the built-in ones."""
    flows: list[Flow]


def catalog_of(modules: Sequence[ModuleType]) -> Catalog:
    """The message classes at the top of the modules, those that their sagas and participants use, and all answers."""
    definitions = [each for module in modules for each in definitions_in(module)]
    flows = [flow for service in (build_services(definitions) if definitions else ()) for flow in _flows(service)]
    classes = [each for module in modules for each in vars(module).values() if is_message(each)]
    classes += [flow.cls for flow in flows]
    classes += [answer for cls in classes for answer in spec_of(cls).answers]
    if not (messages := _by_type(cls for cls in classes if spec_of(cls).service != BUILT_IN)):
        raise DefinitionError(
            f"There is no message in {', '.join(module.__name__ for module in modules)}. "
            "Name the modules that hold your Command and Event classes, or your sagas and participants."
        )
    return Catalog(messages, flows)


def answers_to(command: type[Message]) -> Iterator[tuple[Address, type[Message]]]:
    """Every event that may answer the command, and where it is written."""
    spec = spec_of(command)
    declares_success = any(not spec_of(answer).is_failure for answer in spec.answers)
    for cls in (*spec.answers, *(() if declares_success else (Done,)), Failed, Errored, Later):
        yield home_of(spec_of(cls), spec.service), cls


def _by_type(classes: Iterable[type[Message]]) -> dict[str, type[Message]]:
    messages: dict[str, type[Message]] = {}
    for cls in sorted(set(classes), key=lambda cls: (spec_of(cls).type, _path(cls))):
        type_name = spec_of(cls).type
        first = messages.setdefault(type_name, cls)
        if first is not cls and (changes := breaking_changes(*({type_name: schema_of(c)} for c in (first, cls)))):
            raise DefinitionError([f"{_path(first)} and {_path(cls)} have one type, and disagree:", *changes])
    return messages


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _flows(service: Service) -> Iterator[Flow]:
    if isinstance(service, Tracker):
        for plan in service.versions.lines.values():
            yield from _saga_flows(plan)
    elif isinstance(service, ParticipantService):
        yield from _participant_flows(service)


def _saga_flows(plan: Plan) -> Iterator[Flow]:
    saga = plan.name
    yield _at_home(saga, "receive", plan.start)
    for cls in (Started, Stuck, Completed, Partial if plan.partial else Compensated, *spec_of(plan.start).answers):
        yield _at_home(saga, "send", cls)
    for node in plan.nodes.values():
        for command in (*node.commands, *node.compensations):
            if spec_of(command).service != BUILT_IN:
                yield _at_home(saga, "send", command)
                yield from (Flow(saga, "receive", *answer) for answer in answers_to(command))
        for awaited in (node.triggers or (node.answers if node.kind == "wait" else {})).values():
            if spec_of(awaited).service != BUILT_IN:
                yield _at_home(saga, "receive", awaited)
                yield Flow(saga, "receive", (saga, "commands"), awaited)  # as a signal


def _participant_flows(service: ParticipantService) -> Iterator[Flow]:
    for (address, _), (handler, cls) in service.routes.items():
        yield Flow(service.name, "receive", address, cls)
        yield from (_at_home(service.name, "send", returned) for returned in handler.returns)
        if handler.takes_commands:
            yield from (_at_home(service.name, "send", answer) for _, answer in answers_to(cls))


def _at_home(service: str, action: Action, cls: type[Message]) -> Flow:
    return Flow(service, action, home_of(spec_of(cls), service), cls)
