"""The JSON inside a sealed value. No error from here quotes it, or is chained to one that does."""

import contextlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Union

import orjson
from pydantic import ValidationError
from pydantic_core import core_schema

from sagabus.errors import BadInput
from sagabus.wire.digits import read_exactly
from sagabus.wire.equality import differences
from sagabus.wire.forms import Form, Node, form_for, nodes_in, serializer_with
from sagabus.wire.readings import load_verbatim


def type_of(value: Any) -> Any:
    """The nearest that a value can say of its own type."""
    if type(value) is dict and value:
        return dict[_any_of(value), _any_of(value.values())]  # type: ignore[misc]
    if type(value) in (list, set, frozenset) and value:
        return type(value)[_any_of(value)]
    return tuple[*map(type_of, value)] if type(value) is tuple else type(value)  # type: ignore[misc]


def write(value: Any, annotation: Any) -> bytes:
    """The same text in every process, whatever the order of a dict's keys or a set's members. Raises `BadInput`."""
    with contextlib.suppress(Exception):
        body = _serializer(form_for(annotation)).to_json(value, by_alias=True, round_trip=True, warnings=False)
        return orjson.dumps(load_verbatim(body), option=orjson.OPT_SORT_KEYS)
    raise BadInput(
        f"This {type(value).__name__} cannot be written as JSON, and so not sealed. Use models or plain data."
    )


def read(annotation: Any, body: bytes) -> Any:
    """Raises `BadInput`, with part of a sentence."""
    try:
        form = form_for(annotation)
        return (
            read_exactly(form.validator, body)
            if form.has_decimals
            else form.validator.validate_json(body, by_name=True)
        )
    except ValidationError as error:
        # pydantic's own texts may quote the input, as a validator's may.
        why = "; ".join(f"{_place(form, each['loc'])} ({each['type']})" for each in error.errors()[:5])
    except Exception as error:
        why = f"reading it raised {type(error).__name__}"
    raise BadInput(why)


def why_unequal(value: Any, body: bytes, annotation: Any) -> str:
    """Empty if the text, read as that type, gives the value."""
    try:
        arrived = read(annotation, body)
    except BadInput as error:
        return f"The sealed {type(value).__name__} is no valid {name_of(annotation)}: {error}"
    for path, one, other in differences(value, arrived):
        how = "changed" if type(one) is type(other) else f"as {type(other).__name__}, not {type(one).__name__}"
        return (
            f"The sealed value would not be opened as it is: {_place(form_for(annotation), path)} would be read {how}"
        )
    return ""


def name_of(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def _any_of(values: Iterable[Any]) -> Any:
    return Union[*sorted(set(map(type_of, values)), key=repr)]


def _place(form: Form, path: tuple[Any, ...]) -> str:
    """Only declared names are given, since a dict's keys are data."""
    declared: set[str] = set()
    for node in nodes_in(form.schema):
        if isinstance(fields := node.get("fields"), Mapping):
            declared |= fields.keys()
        elif node["type"] == "dataclass-field":
            declared.add(node["name"])
    return f'field "{".".join(part if part in declared else "*" for part in path)}"' if path else "it"


@lru_cache(maxsize=1024)
def _serializer(form: Form) -> Any:
    return serializer_with(form, _with_sorted_members)


def _with_sorted_members(node: Node) -> Node:
    if node["type"] not in ("set", "frozenset") or "serialization" in node:
        return node
    return node | {"serialization": core_schema.wrap_serializer_function_ser_schema(_sorted, when_used="json")}


def _sorted(members: Any, serialize: Any) -> list[Any]:
    return sorted(serialize(members), key=repr)
