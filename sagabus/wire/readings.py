"""Reading a text that will be read again. What the first reading fills in is written into it, so that all agree."""

import contextlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from typing import Any

import orjson
from pydantic import BaseModel

from sagabus.errors import BadInput
from sagabus.wire.codec import PAYLOAD_LIMIT, decode, dump, encode
from sagabus.wire.equality import Difference, are_equal, differences, is_left_out
from sagabus.wire.forms import form_of
from sagabus.wire.messages import STORED


def first_reading[Model: BaseModel](cls: type[Model], body: bytes) -> tuple[Model, bytes]:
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
            if not _fill(read, given):  # the class's own spelling drops no field
                candidates.insert(0, written)
        candidates.append(written)
    for text in candidates:
        with contextlib.suppress(BadInput):
            if len(text) <= PAYLOAD_LIMIT and are_equal(again := decode(cls, text), model):
                return again, text
    raise BadInput(
        f"{cls.__name__} would be different at each reading, and its defaults cannot be stored as they are drawn. "
        "Send every field."
    )


def next_reading[Model: BaseModel](cls: type[Model], body: bytes) -> tuple[Model, bytes]:
    """As `first_reading`, but constant defaults are left out. A deploy may have added one that is drawn."""
    return first_reading(cls, body) if form_of(cls).may_draw else (decode(cls, body), body)


def forwarded(model: BaseModel) -> bytes:
    """The JSON of a message that nobody has changed since it was read.

    Another program may have sent what cannot be written again, as when a validator converts. Its text then goes on.
    """
    try:
        return encode(model)
    except BadInput:
        stored: bytes | None = getattr(model, STORED, None)
        if stored is None:
            raise
        return stored


def other_input(cls: type[BaseModel], first: bytes, second: bytes) -> Difference | None:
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


def read_alike(cls: type[BaseModel], first: bytes, second: bytes) -> bool:
    """Whether two texts give one value, apart from what a validator draws at each reading."""
    try:
        ours, theirs = decode(cls, first), decode(cls, second)
    except BadInput:
        return False
    paths = {each.path for each in differences(ours, theirs)}
    return not paths or paths <= {each.path for each in differences(ours, decode(cls, first))}


def in_order_of(known: list[Any], stored: list[Any], by_place: bool) -> dict[int, Any]:
    """The stored member that each known one was read from, by the index of the known one.

    Members are told by the fields that are known. With `by_place`, one that its reading changed is told by its index.
    """
    names = set(_names_in(known))
    ours, theirs = ([orjson.dumps(_only(names, each)) for each in side] for side in (known, stored))
    pairs = {at: at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one == other}
    free = defaultdict(list)
    for at in reversed(range(len(stored))):
        if at not in pairs:
            free[theirs[at]].append(at)
    for at, identity in enumerate(ours):
        if at not in pairs and free[identity]:
            pairs[at] = free[identity].pop()
    if by_place and len(known) == len(stored):
        pairs = {at: at for places in free.values() for at in places} | pairs
    return {at: stored[place] for at, place in pairs.items()}


def load_verbatim(body: bytes) -> Any:
    """Plain data that `orjson.dumps` writes again with every digit."""
    return json.loads(body, parse_float=orjson.Fragment, parse_int=orjson.Fragment, parse_constant=orjson.Fragment)


def _names_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from _names_in(part)


def _only(names: set[str], data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _only(names, data[key]) for key in sorted(data) if key in names}
    return [_only(names, each) for each in data] if isinstance(data, list) else data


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
        return any(list(map(_fill, given, read, strict=True)))
    return False
