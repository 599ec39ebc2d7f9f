"""The base classes of messages, and the checks of their declarations."""

import contextlib
import re
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from types import NoneType
from typing import Annotated, Any, ClassVar, Final, Generic, TypeAliasType, TypeVar, Union, get_args, get_origin

import typing_extensions
from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, TypeAdapter

from sagabus.errors import DefinitionError
from sagabus.wire.sealed import content_type, is_sealed
from sagabus.wire.specs import Spec as Spec
from sagabus.wire.specs import service_of as service_of
from sagabus.wire.specs import spec_of as spec_of

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,79}")
TYPE = re.compile(rf"{NAME.pattern}(\.[\w-]{{1,80}}){{1,8}}")
BUILT_IN: Final = "sagabus"
# A participant's ids begin with its name, and one that begins "saga:" is taken for a tracker's.
RESERVED = (BUILT_IN, "saga")
STORED: Final = "__stored__"
"""The attribute in which a message keeps the text that it was read from, if it may not be written again."""

Answer = TypeVar("Answer", default=None, covariant=True)

_DEFINED: dict[str, dict[tuple[str, str], type[Message]]] = {}


class Message(BaseModel):
    # Unlike a private attribute, a slot costs nothing until it is set, and `==` and copies leave it out.
    __slots__ = (STORED,)

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, validate_by_name=True, ser_json_bytes="base64", val_json_bytes="base64"
    )

    # None on a class without `type=`, which only shares fields.
    __wire__: ClassVar[Spec | None] = None

    def __init_subclass__(cls, type: str | None = None, key: str | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)

    @classmethod
    def __pydantic_init_subclass__(cls, type: str | None = None, key: str | None = None, **rest: Any) -> None:
        cls.__wire__ = None if type is None else _describe(cls, type, key)
        if cls.__wire__:
            _DEFINED.setdefault(cls.__wire__.type, {})[cls.__module__, cls.__qualname__] = cls
        # One that names a class which is defined later may turn out to hold a sealed value.
        if cls.__wire__ and (not cls.__pydantic_complete__ or any(map(is_sealed, leaves(cls)))):
            # The error for a missing field quotes all the others, and one may be a value that should have been sealed.
            cls.model_config["hide_input_in_errors"] = True
            cls.model_rebuild(force=True, raise_errors=False)


class Event(Message):
    """Something that happened: `class CardCharged(Event, type="payments.charged")`."""


class Failure(Event):
    """The base class of answers by which a participant declines a command, and promises that it changed nothing."""


class Command(Message, Generic[Answer]):
    """A request, with its answers: `class Charge(Command[Charged | Declined], type="payments.charge")`.

    `key="field"` routes it by that field, which makes its participant the single writer for each value.
    """


def adapter_of(annotation: Any) -> TypeAdapter[Any]:
    """Not in a compiled module: pydantic looks names up in its caller's frame, and compiled functions have none."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation is not BaseModel:
        complete(annotation)
    return TypeAdapter(annotation)


def is_message(annotation: Any, kind: type[Message] = Message) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, kind) and annotation.__wire__ is not None


def is_service_name(name: object) -> bool:
    return isinstance(name, str) and NAME.fullmatch(name) is not None and name not in RESERVED


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or the annotation alone, through aliases. `None` comes back as `NoneType`."""
    if is_alias(annotation):
        return members(_meaning(annotation))
    if get_origin(annotation) is Union:
        return tuple(dict.fromkeys(each for member in get_args(annotation) for each in members(member)))
    return (NoneType if annotation is None else annotation,)


def is_alias(annotation: Any) -> bool:
    """Of a `type` statement, with or without arguments."""
    return isinstance(get_origin(annotation) or annotation, TypeAliasType | typing_extensions.TypeAliasType)


def _meaning(alias: Any) -> Any:
    try:
        value = alias.__value__
    except NameError as error:
        raise _undefined(alias.__name__, error) from None
    given = dict(zip(alias.__type_params__, get_args(alias), strict=False))
    if isinstance(value, TypeVar):
        return given.get(value, value)
    unfilled = getattr(value, "__parameters__", ()) if given else ()
    return value[tuple(given.get(each, each) for each in unfilled)] if unfilled else value


def complete(cls: type[BaseModel]) -> None:
    """A model that names a class defined after it is finished only on first use. Raises `DefinitionError`."""
    try:
        cls.model_rebuild()
    except NameError as error:
        raise _undefined(cls.__name__, error) from None
    if is_message(cls):
        _check_sealed_unions(cls)


def _undefined(where: str, error: NameError) -> DefinitionError:
    return DefinitionError(
        f"{where} cannot be read: name {error.name!r} is not defined. Define it before it is used, or import it "
        "outside `if TYPE_CHECKING`."
    )


def defined(type_name: str) -> list[type[Message]]:
    """The classes of a wire type. One that was defined again, as on a reload, counts as it is now."""
    return list(_DEFINED.get(type_name, {}).values())


def leaves(annotation: Any) -> Iterator[Any]:
    """Every type within an annotation, through containers and the fields of models and dataclasses."""
    return (get_origin(part) or part for part in _parts(annotation, set()))


def _parts(annotation: Any, seen: set[Any]) -> Iterator[Any]:
    yield annotation
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and annotation not in seen:
        seen.add(annotation)
        if issubclass(annotation, BaseModel):
            inner += [field.annotation for field in annotation.model_fields.values()]
        else:
            inner += get_annotations(annotation, format=Format.FORWARDREF).values()
    elif is_alias(annotation) and (alias := get_origin(annotation) or annotation) not in seen:
        seen.add(alias)
        with contextlib.suppress(NameError):  # it names a class that is defined later
            inner.append(alias.__value__)
    for part in inner:
        yield from _parts(part, seen)


def check_survives(model: type[BaseModel]) -> None:
    """Refuse a model whose JSON could never give its values back. `codec` refuses those that only some would not."""
    _check_sealed_unions(model)
    for leaf in leaves(model):
        if leaf in (SecretStr, SecretBytes, Secret):
            raise DefinitionError(
                f"{model.__name__} holds a {leaf.__name__}, which would be written as asterisks. "
                "Send a reference to the secret, or use a plain `str`."
            )
        if isinstance(leaf, type) and issubclass(leaf, BaseModel):
            for name, field in leaf.model_fields.items():
                written, read = field.serialization_alias or name, field.validation_alias or name
                if field.exclude or (isinstance(read, str) and written not in (read, name)):
                    raise DefinitionError(
                        f'{model.__name__}: field "{name}" of {leaf.__name__} would not be read back as it was '
                        "written. Remove its `exclude`, or give it one alias for both directions."
                    )


def _check_sealed_unions(model: type[BaseModel]) -> None:
    for name, field in model.model_fields.items():
        for part in _parts(field.annotation, set()):
            if get_origin(part) is Union and (problem := _problem_with_union(part)):
                raise DefinitionError(f'{model.__name__}: field "{name}" has {problem}')


def _problem_with_union(union: Any) -> str:
    if not any(map(is_sealed, leaves(union))):
        return ""
    arms = _arms(union)
    sealed = [arm for arm in arms if is_sealed(arm)]
    if len(sealed) > 1:
        return "a union of sealed types, which no reader can tell apart. Write `Sealed[A | B]`."
    contents = [content for arm in sealed for content in _arms(content_type(arm))]
    if any(_overlap(arm, content) for arm in arms - {*sealed} for content in contents):
        return (
            "a union that takes a value both sealed and plain, and a plain one would travel in clear. Write "
            "`Sealed[A]` for `Sealed[A] | A`, or give what needs no secrecy a field of its own."
        )
    return ""


def _arms(annotation: Any) -> set[Any]:
    """The classes of a union's alternatives, other than `None`."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if is_alias(annotation):
        with contextlib.suppress(DefinitionError):  # it names a class that is defined later
            return _arms(_meaning(annotation))
    if origin is Union:
        return set().union(*map(_arms, inner))
    return _arms(inner[0]) if origin is Annotated else {origin or annotation} - {None, NoneType}


def _overlap(plain: Any, content: Any) -> bool:
    return plain is Any or any(
        a is b or b in getattr(a, "__mro__", ()) for a, b in ((plain, content), (content, plain))
    )


def _describe(cls: type[Message], type_name: str, key: str | None) -> Spec:
    if not isinstance(type_name, str) or not TYPE.fullmatch(type_name):
        raise DefinitionError(
            f'{cls.__name__}: type {type_name!r} is malformed. Write "service.name", such as "payments.charge".'
        )
    type_name = str.__str__(type_name)  # an enum's member is no key of a JSON object
    service = service_of(type_name)
    if service == BUILT_IN and not cls.__module__.startswith("sagabus."):
        raise DefinitionError(f'{cls.__name__}: the service "{BUILT_IN}" is reserved. Name your own.')
    is_command = issubclass(cls, Command)
    if key is not None and not (is_command and key in cls.model_fields):
        raise DefinitionError(f'{cls.__name__}: `key="{key}"` must name a field of a command.')
    check_survives(cls)
    return Spec(type_name, service, is_command, issubclass(cls, Failure), key, _answers(cls))


def _answers(cls: type[Message]) -> tuple[type[Event], ...]:
    for base in cls.__mro__:
        generic = getattr(base, "__pydantic_generic_metadata__", {})
        if generic.get("origin") is Command:
            answers = tuple(answer for answer in members(generic["args"][0]) if answer is not NoneType)
            for answer in answers:
                if not is_message(answer, Event):
                    raise DefinitionError(
                        f"{cls.__name__}: the answer {answer!r} is not an Event or Failure class with a `type=`. "
                        "Define each answer before its command."
                    )
            if len(answers) < len(members(generic["args"][0])) and not all(issubclass(a, Failure) for a in answers):
                raise DefinitionError(
                    f"{cls.__name__}: None is no answer beside a success. Declare an Event for that case."
                )
            return answers
    return ()
