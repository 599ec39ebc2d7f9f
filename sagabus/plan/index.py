"""The fields of a start by which its run can be found, and the one spelling of each value."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, RootModel, TypeAdapter

from sagabus.plan import limits
from sagabus.plan.edges import plain
from sagabus.plan.signatures import Problem, name_of
from sagabus.wire.routing import key_of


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


class Index:
    """Of all the versions of one saga. A field that one of them names covers the runs of the others too."""

    def __init__(self, fields: Iterable[str], starts: Collection[type[BaseModel]]) -> None:
        self.fields = list(dict.fromkeys(fields))
        self._paths = [(field, field.split(".")) for field in self.fields]
        self._starts = starts
        self._readers: dict[str, list[TypeAdapter[Any]]] = {}

    def values_in(self, start: object) -> dict[str, str]:
        """Of a message, or of its JSON as plain data. A value that could not be a routing key is given as ""."""
        values = {}
        for field, path in self._paths:
            try:
                value = start
                for name in path:
                    value = value[name] if isinstance(value, Mapping) else getattr(value, name)
                values[field] = spelling(value)
            except Exception:  # a property may raise anything, and no run is held up for the sake of a search
                values[field] = ""
        return values

    def spellings(self, field: str, text: str) -> set[str]:
        """The values that a person may mean by the text: "1.50" for a Decimal, or a UUID in capitals."""
        if field not in self._readers:
            self._readers[field] = list(self._readers_of(field))
        found = {text}
        for reader in self._readers[field]:
            with contextlib.suppress(Exception):  # from the field's own validators
                found.add(spelling(reader.validate_python(text, strict=False)))
        return found

    def _readers_of(self, field: str) -> Iterator[TypeAdapter[Any]]:
        for annotation in (each for start in self._starts for each in _annotations(start, field.split("."))):
            with contextlib.suppress(Exception):  # a type that only its model's configuration allows
                yield TypeAdapter(annotation)


def spelling(value: object, what: str = "The value") -> str:
    """As a routing key. Raises `BadInput`."""
    while isinstance(value, RootModel):
        value = value.root
    return key_of(value, what)


def _obstacle(start: type[BaseModel], field: str) -> str:
    path = field.split(".")
    for depth, name in enumerate(path):
        holders = [cls for each in _annotations(start, path[:depth]) for cls in _members(each)]
        if any(map(_is_many, holders)):
            return _many(".".join(path[:depth]))
        if not any(_annotations(start, path[: depth + 1])):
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
    return f'"{field}" holds many values, and an index takes one for each run. Name a field or property that has one.'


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
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        for member in get_args(annotation)[: 1 if origin is Annotated else None]:
            yield from _members(member)
    elif _is_a(annotation, RootModel):
        yield from _members(annotation.model_fields["root"].annotation)
    elif inner := getattr(annotation, "__supertype__", None) or getattr(annotation, "__value__", None):
        yield from _members(inner)  # a NewType, or an alias
    elif annotation is not NoneType:
        yield annotation


def _fields_of(cls: Any) -> dict[str, Any]:
    """Of a model, a dataclass, a TypedDict or a NamedTuple."""
    if not isinstance(cls, type) or issubclass(cls, Enum):
        return {}
    if issubclass(cls, BaseModel):
        fields = {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls) or hasattr(cls, "_fields") or hasattr(cls, "__total__"):
        try:
            fields = get_type_hints(cls)
        except NameError:
            fields = dict.fromkeys(cls.__annotations__, Any)
    else:
        return {}
    properties = (name for name in dir(cls) if not hasattr(BaseModel, name) and not name.startswith("_"))
    return fields | {name: Any for name in properties if _is_property(cls, name)}


def _is_property(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), property | functools.cached_property)


def _is_many(cls: Any) -> bool:
    return _is_a(cls, Iterable) and not _is_a(cls, str | bytes | Mapping | Enum) and not _fields_of(cls)


def _is_a(annotation: Any, kind: Any) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and issubclass(cls, kind)
