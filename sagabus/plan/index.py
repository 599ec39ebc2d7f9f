"""The fields of a start or an event by which a run can be found, and the one spelling of each value."""

import contextlib
import dataclasses
import unicodedata
from annotationlib import Format, get_annotations
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import NoneType
from typing import Annotated, Any, NewType, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticUserError, RootModel, create_model, field_validator

from sagabus.errors import BadInput
from sagabus.plan import limits
from sagabus.plan.edges import plain
from sagabus.plan.signatures import Problem, name_of
from sagabus.wire.messages import complete, members
from sagabus.wire.routing import key_of

_READ = "value"


def checked_fields(start: type[BaseModel], given: object) -> tuple[str, ...]:
    """Raises `Problem`."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise Problem(f'has `index={given!r}`. Give a list of the start\'s fields, such as ["customer_id"].')
    fields = list(given)
    if others := [field for field in fields if not isinstance(field, str)]:
        raise Problem(f'has {others[0]!r} in its `index`. Name each field as text, such as "address.country".')
    fields = list(dict.fromkeys(map(plain, fields)))
    if len(fields) > limits.INDEXED:
        raise Problem(f"has {len(fields)} fields in its `index`, over the limit of {limits.INDEXED}. Name fewer.")
    if problems := [f'cannot index "{field}": {why}' for field in fields if (why := _obstacle(start, field))]:
        raise Problem(*problems)
    return tuple(fields)


def checked_key(events: Iterable[type[BaseModel]], given: object) -> str:
    """The field by which a wait finds these events. Raises `Problem`."""
    if not isinstance(given, str):
        raise Problem(f'has `key={name_of(given)}`. Name a field of the event as text, such as "payment_id".')
    field = plain(given)
    if problems := [f'cannot find its event by "{field}": {why}' for cls in events if (why := _obstacle(cls, field))]:
        raise Problem(*problems)
    return field


def value_at(whole: object, path: Iterable[str]) -> object:
    """In a message, or in its JSON as plain data. None if it is not there."""
    for name in path:
        whole = _part(whole, name)
    return whole


class Index:
    """Of all the versions of one saga. A field that one of them names covers the runs of the others too."""

    def __init__(self, fields: Iterable[str], starts: Mapping[str, type[BaseModel]]) -> None:
        """`starts` is by major.minor."""
        self.fields = list(dict.fromkeys(fields))
        self._paths = [(field, field.split(".")) for field in self.fields]
        self._starts = starts
        self._readers: dict[tuple[str, str], list[type[BaseModel]]] = {}

    def values_in(self, start: object) -> dict[str, str]:
        """Of a message, or of its JSON as plain data. A value that could not be a routing key is given as ""."""
        values = {}
        for field, path in self._paths:
            try:
                values[field] = spelling(value_at(start, path))
            except BadInput:
                values[field] = ""
        return values

    def spellings(self, field: str, text: str) -> dict[str, set[str]]:
        """By major.minor, the values that a person may mean by the text, such as 1.5 by "1.50" for a Decimal."""
        found, path = {line: {text} for line in self._starts}, field.split(".")
        for line, start in self._starts.items():
            if (line, field) not in self._readers:
                self._readers[line, field] = list(_readers(start, path))
            for reader in self._readers[line, field]:
                with contextlib.suppress(Exception):  # from the field's own validators
                    read = reader.model_validate({_READ: text}, strict=False, by_alias=False, by_name=True)
                    found[line].add(spelling(getattr(read, _READ)))
        return found


def folded(value: str) -> str:
    """The same for values that a person would not tell apart."""
    return unicodedata.normalize("NFC", value.strip().casefold())


def spelling(value: object, what: str = "The value") -> str:
    """As a routing key. Raises `BadInput`."""
    while isinstance(value, RootModel):
        value = value.root
    if isinstance(value, list | set | frozenset | dict):
        raise BadInput(f"{what} is a {type(value).__name__}. Ask for one value at a time.")
    return key_of(value, what)


def business_key(value: object, what: str) -> str:
    """As `spelling`, but what would be spelt as its repr is refused: it equals nothing that its user had in mind."""
    if type(value) is not str:
        cls = type(value)
        is_model = isinstance(value, BaseModel) and not isinstance(value, RootModel)
        has_no_text = cls.__str__ is object.__str__ and not isinstance(value, int | float | tuple | None)
        if is_model or has_no_text or isinstance(value, bool | bytes):
            raise BadInput(f"{what} is a {cls.__name__}. Return text, a number, a UUID or an enum's member.")
    return spelling(value, what)


def _part(whole: object, name: str) -> object:
    if isinstance(whole, RootModel):
        return _part(whole.root, name)
    if not isinstance(whole, dict):
        return getattr(whole, name, None)
    if name in whole:
        return whole[name]
    # A key may be a number or an enum, and the JSON of a start whose class is gone may be in camelCase.
    keys = (key for key in whole if _letters(key.value if isinstance(key, Enum) else key) == _letters(name))
    return whole.get(next(keys, name))


def _letters(name: object) -> str:
    return str(name).replace("_", "").replace("-", "").lower()


def _readers(start: type[BaseModel], path: list[str]) -> Iterator[type[BaseModel]]:
    """Models that read one value as the field does: by its type, its validators, and its model's configuration."""
    for holder in (cls for each in _annotations(start, path[:-1]) for cls in _members(each)):
        is_model = _is_a(holder, BaseModel)
        validators: dict[str, Any] = {
            name: cast(Any, field_validator)(_READ, mode=each.info.mode)(staticmethod(each.func))
            for name, each in (holder.__pydantic_decorators__.field_validators.items() if is_model else ())
            if {path[-1], "*"} & set(each.info.fields)
        }
        config = (holder if is_model else start).model_config
        for annotation in _annotations(holder, path[-1:]):
            fields: dict[str, Any] = {_READ: (annotation, ...)}
            # Also without the validators, since one may need the other fields.
            for chosen in ({}, validators) if validators else ({},):
                with contextlib.suppress(PydanticUserError):
                    yield create_model("Reader", __config__=config, __validators__=chosen, **fields)


def _obstacle(start: type[BaseModel], field: str) -> str:
    path = field.split(".")
    for depth, name in enumerate(path):
        holders = [cls for each in _annotations(start, path[:depth]) for cls in _members(each)]
        if any(map(_is_many, holders)):
            return _many(".".join(path[:depth]))
        if not any(_annotations(start, path[: depth + 1])):
            if any(hasattr(cls, name) for cls in holders if _fields_of(cls)):
                return f'"{name}" is computed, and its code may change under stored runs. Name a field that is sent.'
            known = ", ".join(dict.fromkeys(each for cls in holders for each in _fields_of(cls)))
            owner = " | ".join(map(name_of, holders))
            return f'{owner} has no field "{name}".' + (f" It has: {known}." if known else "")
    for cls in (cls for each in _annotations(start, path) for cls in _members(each)):
        if parts := _fields_of(cls):
            return f'it is a whole {name_of(cls)}. Name one of its fields, such as "{field}.{next(iter(parts))}".'
        if _is_many(cls) or _is_a(cls, Mapping):
            return _many(field)
    return ""


def _many(field: str) -> str:
    return f'"{field}" holds many values, and only one can be looked up. Name a field that has one.'


def _annotations(annotation: Any, path: Sequence[str]) -> Iterator[Any]:
    """Of what is at the end of the path, in each member of a union that has it."""
    if not path:
        yield annotation
        return
    for cls in _members(annotation):
        if fields := _fields_of(cls):
            if path[0] in fields:
                yield from _annotations(fields[path[0]], path[1:])
        elif cls is Any or _is_a(cls, Mapping):
            yield from _annotations(get_args(cls)[-1] if len(get_args(cls)) == 2 else Any, path[1:])


def _members(annotation: Any) -> Iterator[Any]:
    for member in members(annotation):
        if get_origin(member) is Annotated:
            yield from _members(get_args(member)[0])
        elif _is_a(member, RootModel):
            yield from _members(member.model_fields["root"].annotation)
        elif isinstance(member, NewType):
            yield from _members(member.__supertype__)
        elif member is not NoneType:
            yield member


def _fields_of(cls: Any) -> dict[str, Any]:
    """Of a model, a dataclass, a TypedDict or a NamedTuple."""
    if not isinstance(cls, type) or issubclass(cls, Enum):
        return {}
    if issubclass(cls, BaseModel):
        complete(cls)
        return {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    if not (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields") or hasattr(cls, "__total__")):
        return {}
    try:
        return get_type_hints(cls)
    except NameError:
        return dict.fromkeys(get_annotations(cls, format=Format.STRING), Any)


def _is_many(cls: Any) -> bool:
    return _is_a(cls, Iterable) and not _is_a(cls, str | bytes | Mapping | Enum) and not _fields_of(cls)


def _is_a(annotation: Any, kind: Any) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and issubclass(cls, kind)
