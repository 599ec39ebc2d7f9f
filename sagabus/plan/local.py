"""Each local step becomes a command to a participant, `{saga}-local`, that has no topics and runs in the tracker."""

from functools import reduce
from operator import or_
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, PydanticSchemaGenerationError, create_model

from sagabus.errors import DefinitionError
from sagabus.plan.binding import Binder, Scope
from sagabus.plan.declaration import Function
from sagabus.plan.deferred import check_ran
from sagabus.plan.nodes import Bound, Injected, Local, Value
from sagabus.plan.signatures import UNSAID, Problem, Wanted, name_of, signature
from sagabus.wire.builtin import Done, Payload
from sagabus.wire.messages import Command, Event, is_alias, is_message
from sagabus.wire.readings import forwarded


def local_service(saga: str) -> str:
    return f"{saga}-local"


def declare(type_name: str, function: Function, keeps_value: bool) -> Local:
    """Make the message classes of one function. Its arguments are bound later, when every step's answers are known."""
    found = signature(function)
    returns = Wanted.of(None if found.return_annotation is UNSAID else found.return_annotation)
    answers: list[type[Event]] = [each for each in returns.types if is_message(each, Event)]
    values = _values(found.return_annotation) if keeps_value and found.return_annotation is not UNSAID else []
    carrier = _carrier(f"{type_name}.value", function, values) if values else None
    answers += [carrier] if carrier else []
    answers += [Done] if returns.optional or not keeps_value else []

    def wrap(returned: Any) -> Event | None:
        if isinstance(returned, Event) and type(returned) in answers:
            return returned
        check_ran(returned, name_of(function), is_kept=carrier is not None)
        if carrier and (returned is not None or not returns.optional):
            return carrier(value=returned)
        # A value with no declared type cannot be asked for. An event must be declared, as it may be a failure.
        if returned is None or (
            not isinstance(returned, Event) and (not keeps_value or found.return_annotation is UNSAID)
        ):
            return None
        raise TypeError(f"{name_of(function)} returned {type(returned).__name__}. Declare that as its return type.")

    base: Any = Command[reduce(or_, answers)]  # type: ignore[misc]
    command = _message(name_of(function), base, type_name, arguments=(dict[str, list[Payload]], ...))
    contexts = [
        name
        for name, p in found.parameters.items()
        if isinstance(p.annotation, type) and issubclass(p.annotation, Injected)
    ]
    return Local(command, Bound(function, (), name_of(function)), tuple(contexts), wrap)


def bind(local: Local, binder: Binder, scope: Scope, has_lifespans: bool) -> Bound:
    """The tracker's half: it puts the arguments into the command. The run has the start already, and adds it later."""
    declared = signature(local.bound.function).parameters.values() if has_lifespans else ()
    local.resources = tuple(
        param for param in declared if param.name not in local.contexts and binder.is_resource(param, scope)
    )
    params = binder.params(local.bound.function, scope, (*local.contexts, *(each.name for each in local.resources)))
    local.bound = Bound(local.bound.function, params, local.bound.name)

    stored = [param.name for param in params if param.source != "start"]

    def send(**arguments: Any) -> Command[Any]:
        return local.command(arguments={name: _payloads(arguments[name]) for name in stored})

    return Bound(send, params, local.bound.name, unwraps=False)


def _payloads(argument: Any) -> list[Payload]:
    models = argument if isinstance(argument, list) else [] if argument is None else [argument]
    return [Payload(type=getattr(getattr(m, "__wire__", None), "type", ""), text=forwarded(m).decode()) for m in models]


def _values(annotation: Any) -> list[Any]:
    """What it may return beside events. An alias of plain values stays whole, since it may say how to store them."""
    values = []
    for part in get_args(annotation) if get_origin(annotation) is Union else (annotation,):
        types = Wanted.of(part).types
        others = [each for each in types if not is_message(each, Event)]
        values += [part] if is_alias(part) and 0 < len(others) == len(types) else others
    return values


def _carrier(type_name: str, function: Function, values: list[Any]) -> type[Value]:
    try:
        return _message(f"value of {name_of(function)}", Value, type_name, value=(reduce(or_, values), ...))
    except PydanticSchemaGenerationError, DefinitionError:
        raise Problem(
            f"cannot store what {name_of(function)} returns as JSON. Return a pydantic model, a dataclass or plain "
            "data, with no secrets."
        ) from None


def _message[M: BaseModel](name: str, base: type[M], type_name: str, **fields: Any) -> type[M]:
    return create_model(name, __base__=base, __cls_kwargs__={"type": type_name}, **fields)
