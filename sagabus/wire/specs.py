"""What a message class knows about its place on the wire. It is asked at every message, so it is compiled."""

import builtins
from typing import Any, NamedTuple

from sagabus.errors import DefinitionError


class Spec(NamedTuple):
    type: str
    service: str
    is_command: bool
    is_failure: bool
    key: str | None
    answers: tuple[builtins.type[Any], ...]


def spec_of(cls: type) -> Spec:
    spec: Spec | None = getattr(cls, "__wire__", None)
    if spec is None:
        raise DefinitionError(
            f"{getattr(cls, '__name__', cls)} is not a message class with a type. "
            'Derive it from Command or Event, and give it `type="service.name"`.'
        )
    return spec


def service_of(type_name: str) -> str:
    return type_name.partition(".")[0]
