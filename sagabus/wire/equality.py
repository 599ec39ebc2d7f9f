"""Where two values differ. Unlike `==` it leaves out private attributes, and tells two enums with one value apart."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set
from datetime import UTC, datetime
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SEQUENCES = list, tuple, deque


class Difference(NamedTuple):
    path: tuple[Any, ...]
    one: Any
    other: Any

    @property
    def where(self) -> str:
        return f'field "{".".join(map(str, self.path))[:200]}"' if self.path else "it"


def differences(one: Any, other: Any, path: tuple[Any, ...] = ()) -> Iterator[Difference]:
    ours, theirs = _parts(one), _parts(other)
    if ours is None or theirs is None:
        if ours is not theirs or not _is_equal(one, other):
            yield Difference(path, one, other)
    elif not _is_same_kind(one, other) or not _has_same_keys(ours, theirs):
        yield Difference(path, one, other)
    else:
        for name, part in ours.items():
            yield from differences(part, theirs[name], (*path, name))


def are_equal(one: Any, other: Any) -> bool:
    return next(differences(one, other), None) is None


def is_left_out(value: Any, path: tuple[Any, ...]) -> bool:
    """Whether what lies at that path within the value is a model's default, or part of one."""
    for name in path:
        if isinstance(value, BaseModel) and name not in value.model_fields_set:
            return True
        value = (_parts(value) or {}).get(name)
    return False


def is_enum_by_value(value: Any, difference: Difference) -> bool:
    """Whether the difference is only that of `use_enum_values`, by which a model asks for a member's value."""
    asked = False
    for name in difference.path:
        if isinstance(value, BaseModel):
            asked = bool(value.model_config.get("use_enum_values"))
        value = (_parts(value) or {}).get(name)
    return asked and are_equal(_by_value(difference.one), difference.other)


def _by_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_by_value(key): _by_value(part) for key, part in value.items()}
    if isinstance(value, Set):
        return set(map(_by_value, value))
    return value.value if isinstance(value, Enum) else value


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, str | int) or value is None:
        return None
    if type(value) is BaseModel:  # what a field of that type is read as; it has none of a model's attributes
        return {}
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in type(value).model_fields}
        return fields | (value.__pydantic_extra__ or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if isinstance(value, Set):
        return dict.fromkeys(map(_comparable, value))
    return value if isinstance(value, Mapping) else None


def _has_same_keys(ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> bool:
    if ours.keys() != theirs.keys():
        return False
    # A key is found by `==`, which may have taken another enum's member for it.
    twins = {key: key for key in theirs if type(key) not in (str, int)}
    return all(are_equal(key, twins[key]) for key in ours if key in twins) if twins else True


def _is_same_kind(one: Any, other: Any) -> bool:
    if isinstance(one, tuple) and hasattr(one, "_fields") and hasattr(other, "_fields"):
        return type(one) is type(other)
    return _kind(one) is _kind(other)


def _kind(value: Any) -> type:
    if isinstance(value, BaseModel) and type(value) is not BaseModel:
        return value.__pydantic_generic_metadata__["origin"] or type(value)
    return next((kind for kind in (*_SEQUENCES, Mapping, Set) if isinstance(value, kind)), type(value))


def _is_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Enum) and isinstance(other, Enum):
        return one is other
    return bool(_comparable(one) == _comparable(other))


def _comparable(value: Any) -> Any:
    """In the hour when clocks change, Python calls no time of one zone equal to any time of another."""
    return (datetime, value - _EPOCH) if isinstance(value, datetime) and value.tzinfo else value
