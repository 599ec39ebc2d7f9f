"""Reading a text that will be read again. What the first reading fills in is written into it, so that all agree."""

import contextlib
import json
from collections import Counter
from collections.abc import Set
from typing import Any

import orjson
from pydantic import BaseModel

from sagabus.errors import BadInput
from sagabus.wire.codec import PAYLOAD_LIMIT, Model, decode, dump
from sagabus.wire.equality import Difference, are_equal, differences, is_left_out
from sagabus.wire.forms import form_of


def first_reading(cls: type[Model], body: bytes) -> tuple[Model, bytes]:
    """The model, and the text to store: it has every default, and keeps the fields that this class does not know."""
    form, model = form_of(cls), decode(cls, body)
    if not form.has_defaults and not form.may_draw:
        return model, body
    candidates = [body]
    with contextlib.suppress(BadInput):
        if (written := dump(model)) == body:
            return model, body
        given, read = load_verbatim(body), load_verbatim(written)
        if _fill(given, read):
            candidates.insert(0, orjson.dumps(given))
        candidates.append(written)
    for text in candidates:
        with contextlib.suppress(BadInput):
            if len(text) <= PAYLOAD_LIMIT and are_equal(again := decode(cls, text), model):
                return again, text
    raise BadInput(
        f"{cls.__name__} would be different at each reading, and its defaults cannot be stored as they are drawn. "
        "Send every field."
    )


def next_reading(cls: type[Model], body: bytes) -> tuple[Model, bytes]:
    """As `first_reading`, but constant defaults are left out. A deploy may have added one that is drawn."""
    return first_reading(cls, body) if form_of(cls).may_draw else (decode(cls, body), body)


def other_input(cls: type[Model], first: bytes, second: bytes) -> Difference | None:
    """Where two texts, as they were sent, stand for different values. What is drawn for the first is not compared."""
    if first == second:
        return None
    ours, theirs = decode(cls, first), decode(cls, second)
    drawn = {each.path for each in differences(ours, decode(cls, first))}
    for difference in differences(ours, theirs):
        path, one, other = difference
        if is_left_out(ours, path) and is_left_out(theirs, path):
            continue  # a factory can draw the same twice, and another the third time
        if path not in drawn:
            return difference
        # One member's drawn field makes a whole set differ, which must not hide its other fields.
        if isinstance(one, Set) and not is_left_out(ours, path) and _as_given(one, one) != _as_given(other, one):
            return difference
    return None


def load_verbatim(body: bytes) -> Any:
    """Plain data that `orjson.dumps` writes again with every digit."""
    return json.loads(body, parse_float=orjson.Fragment, parse_int=orjson.Fragment, parse_constant=orjson.Fragment)


def _as_given(members: Any, first: Set[Any]) -> Counter[Any]:
    """A set's members, each model by only those fields that every model of the first set was given."""
    given = [each.model_fields_set for each in first if isinstance(each, BaseModel)]
    names = sorted(set.intersection(*given)) if given else []
    return Counter(
        (type(each), *(getattr(each, name, None) for name in names)) if isinstance(each, BaseModel) else each
        for each in (members if isinstance(members, Set) else ())
    )


def _fill(given: Any, read: Any) -> bool:
    """Add to `given` the keys that only `read` has, at any depth. Returns whether there were any."""
    if isinstance(given, dict) and isinstance(read, dict):
        missing = {key: value for key, value in read.items() if key not in given}
        within = [_fill(given[key], read[key]) for key in given if key in read]
        given.update(missing)
        return bool(missing) or any(within)
    if isinstance(given, list) and isinstance(read, list) and len(given) == len(read):
        return any(list(map(_fill, given, read)))
    return False
