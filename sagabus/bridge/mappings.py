"""Sources and sinks: checked when they are declared, as is what they return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, get_args

from sagabus.bridge.records import Mapped, Record
from sagabus.errors import BadInput
from sagabus.plan.deferred import is_async
from sagabus.plan.signatures import Problem, Wanted, name_of, signature
from sagabus.wire.builtin import Done
from sagabus.wire.messages import BUILT_IN, Command, Message, is_alias, is_message, members, spec_of
from sagabus.wire.routing import key_of


@dataclass(frozen=True)
class Mapping:
    function: Callable[[Any], Any]

    @cached_property
    def name(self) -> str:
        return name_of(self.function)

    @cached_property
    def is_async(self) -> bool:
        """If not, it is called in a thread. What it returns there may still have to be awaited."""
        return is_async(self.function)


@dataclass(frozen=True)
class Source(Mapping):
    gives: tuple[type[Message], ...]
    from_start: bool

    def checked(self, returned: Any) -> list[Mapped[Message]]:
        found = returned if isinstance(returned, list) else [] if returned is None else [returned]
        if not all(isinstance(each, Mapped) and type(each.message) in self.gives for each in found):
            raise BadInput(f"{self.name} returned something that its annotation does not declare.")
        return found


@dataclass(frozen=True)
class Sink(Mapping):
    topic: str
    takes: type[Message]
    reference: str | None
    answers: list[str]
    """The types of the replies that answer it. With none, it is done once it is written."""

    @property
    def failures(self) -> list[str]:
        return [spec.type for spec in map(spec_of, spec_of(self.takes).answers) if spec.is_failure]

    def reference_of(self, command: Message) -> str:
        """Empty if it has no such field. A number or a time keeps its spelling, since the reply repeats that."""
        if self.reference is None:
            return ""
        value = getattr(command, self.reference)
        spelt = value if value is None or isinstance(value, Enum) else str(value)
        return key_of(spelt, f'Field "{self.reference}" of {type(command).__name__}, its reference,')

    def checked(self, returned: object) -> Record:
        if not isinstance(returned, Record):
            raise BadInput(f"{self.name} returned a {type(returned).__name__}, not a Record.")
        return returned


def read_source(function: Callable[..., Any], from_start: bool) -> Source:
    _only_parameter(function)
    gives = tuple(_messages_in(signature(function).return_annotation))
    if not gives or any(spec_of(cls).service == BUILT_IN for cls in gives):
        raise Problem("must declare which of your messages it returns, such as `-> Mapped[OrderPlaced] | None`.")
    return Source(function, gives, from_start)


def read_sinks(function: Callable[..., Any], bridge: str, topic: str, reference: str | None) -> Iterator[Sink]:
    for cls in Wanted.of(_only_parameter(function)).types:
        if not is_message(cls, Command):
            raise Problem("must take a Command class, or a union of them.")
        if (spec := spec_of(cls)).service != bridge:
            raise Problem(f'takes "{spec.type}", which goes to "{spec.service}". Begin that type with "{bridge}.".')
        if reference is not None and reference not in cls.model_fields:
            raise Problem(f'has `reference="{reference}"`, which is not a field of {cls.__name__}. Name one.')
        answers = [spec_of(answer) for answer in spec.answers if answer is not Done]
        if answers and all(answer.is_failure for answer in answers):
            raise Problem(f"takes {cls.__name__}, which can only fail. Declare the reply that means success too.")
        yield Sink(function, topic, cls, reference or spec.key, [answer.type for answer in answers])


def _only_parameter(function: Callable[..., Any]) -> Any:
    parameters = list(signature(function).parameters.values())
    if len(parameters) != 1:
        raise Problem("must take one parameter. Bind any others with `functools.partial`.")
    return parameters[0].annotation


def _messages_in(annotation: Any) -> Iterator[type[Message]]:
    for member in members(annotation):
        if is_message(member):
            yield member
        for part in get_args(member):
            if not is_alias(part) or all(map(is_message, members(part))):  # any other alias may be recursive
                yield from _messages_in(part)
