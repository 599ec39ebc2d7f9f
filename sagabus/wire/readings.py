"""Reading a text that will be read again. What the first reading fills in is written into it, so that all agree."""

import contextlib
import json
from typing import Any

import orjson

from sagabus.errors import BadInput
from sagabus.wire.codec import PAYLOAD_LIMIT, Model, decode, dump
from sagabus.wire.equality import Difference, are_equal, differences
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
    model = decode(cls, first)
    drawn = {each.path for each in differences(model, decode(cls, first))}
    return next((each for each in differences(model, decode(cls, second)) if each.path not in drawn), None)


def load_verbatim(body: bytes) -> Any:
    """Plain data that `orjson.dumps` writes again with every digit."""
    return json.loads(body, parse_float=orjson.Fragment, parse_int=orjson.Fragment, parse_constant=orjson.Fragment)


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
