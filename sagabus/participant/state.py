"""A key's state while a handler has it. Fields that only a newer deploy knows are carried through, at any depth."""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import orjson
from pydantic import BaseModel, RootModel

from sagabus.errors import BadInput
from sagabus.wire.codec import PAYLOAD_LIMIT, decode, decode_if_all_known, dump, encode_assigned, too_large
from sagabus.wire.equality import differences
from sagabus.wire.forms import form_of
from sagabus.wire.readings import in_order_of, load_verbatim, read_alike

Addition = tuple[dict[str, Any], str, Any]
"""An object of the new JSON, and a key and value that it lacks."""


class KeyedState:
    def __init__(self, model: type[BaseModel], stored: str | None) -> None:
        self._model, self._stored = model, stored
        self._by_identity: dict[int, _Unknown] = {}
        self._unknown: _Unknown | None = None
        self.value = _new(model) if stored is None else self._read(stored.encode())

    def replace(self, value: Any) -> None:
        if type(value) is not self._model:
            raise TypeError(f"`ctx.state` must be a {self._model.__name__}, not a {type(value).__name__}.")
        self.value = value

    def changed(self) -> str | None:
        """The text to store, unless it is what is stored."""
        body = encode_assigned(self.value)
        if self._unknown:
            body = self._with_unknown(body)
        return None if (text := body.decode()) == self._stored else text

    def _read(self, body: bytes) -> BaseModel:
        if (value := decode_if_all_known(self._model, body)) is None:
            value = decode(self._model, body)
            if (known := dump(value)) != body:
                self._unknown = self._find(value, load_verbatim(body), load_verbatim(known))
        return value

    def _with_unknown(self, body: bytes) -> bytes:
        data = load_verbatim(body)
        additions = list(self._additions(self.value, data, self._unknown, is_root=True))
        for target, key, value in additions:
            target[key] = value
        if not read_alike(self._model, body, orjson.dumps(data)):
            # Some are not unknown after all, but old names that an alias or a validator of this model still reads.
            for target, key, _ in additions:
                del target[key]
            for target, key, value in additions:
                target[key] = value
                if not read_alike(self._model, body, orjson.dumps(data)):
                    del target[key]
        if len(body := orjson.dumps(data)) > PAYLOAD_LIMIT:
            raise too_large(self._model.__name__, len(body))
        return body

    def _find(self, value: Any, stored: Any, known: Any) -> _Unknown | None:
        if type(stored) is not type(known) or not isinstance(known, dict | list):
            return None
        found = _Unknown(value, known)
        if isinstance(known, dict):
            found.fields = {key: each for key, each in stored.items() if key not in known}
        else:
            is_set = isinstance(value, set | frozenset)
            may_have_moved = is_set or form_of(self._model).may_draw  # a validator may sort a list
            stored = in_order_of(known, stored, by_place=not is_set) if may_have_moved else dict(enumerate(stored))
        for key, part in _parts(value, known):
            if inner := self._find(part, stored.get(key), known[key]):
                found.within[key] = inner
        if not found.fields and not found.within:
            return None
        self._by_identity[id(value)] = found
        if isinstance(value, BaseModel):
            value.__pydantic_fields_set__.add(_Tag.of(found))
        return found

    def _additions(self, value: Any, data: Any, before: _Unknown | None, is_root: bool = False) -> Iterator[Addition]:
        """Unknown fields follow their object, or a copy of it. `before` is for what was read in the same place.

        A new object inherits them only if it is the whole state, or equals the old one: of another they may be false.
        """
        if not isinstance(data, dict | list):
            return
        tags = (name for name in getattr(value, "__pydantic_fields_set__", ()) if isinstance(name, _Tag))
        unknown = next((tag.unknown for tag in tags), None) or self._by_identity.get(id(value))
        is_new = unknown is None
        if is_new and before and type(before.value) is type(value) and (is_root or before.holds_for(data)):
            unknown = before
        if unknown and isinstance(data, dict):
            yield from ((data, key, each) for key, each in unknown.fields.items() if key not in data)
        places = unknown.within if unknown and (is_new or isinstance(data, dict)) else {}
        for key, part in _parts(value, data):
            yield from self._additions(part, data[key], places.get(key))


class _Unknown:
    """What was stored in one object or list, and not read."""

    def __init__(self, value: Any, known: Any) -> None:
        self.value, self._known = value, known
        self.fields: dict[str, Any] = {}
        self.within: dict[Any, _Unknown] = {}

    def holds_for(self, data: Any) -> bool:
        is_only_a_holder = isinstance(self.value, Mapping) and not self.fields  # each of its values is judged alone
        return is_only_a_holder or orjson.dumps(data) == orjson.dumps(self._known)


class _Tag(str):
    """Kept among a model's set fields, which `model_copy` hands on and `==` ignores."""

    unknown: _Unknown

    @classmethod
    def of(cls, unknown: _Unknown) -> _Tag:
        tag = cls("<unknown fields>")
        tag.unknown = unknown
        return tag


def _new(model: type[BaseModel]) -> BaseModel:
    """pydantic does not validate defaults, so `total: Decimal = "0.00"` would be text until it was first stored."""
    return decode(model, dump(model())) if _has_loose_defaults(model) else model()


@cache
def _has_loose_defaults(model: type[BaseModel]) -> bool:
    value = model()
    try:
        found = list(differences(value, decode(model, dump(value))))
    except BadInput:
        return False  # the handler may yet fill in a `count: int = None`
    # A model that is read as another has lost something, and is refused when it is stored.
    return bool(found) and not any(type(one) is type(other) or isinstance(one, BaseModel) for _, one, other in found)


def _parts(value: Any, data: dict[str, Any] | list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each part of a value, with its key or index in the value's JSON."""
    if isinstance(value, RootModel):
        yield from _parts(value.root, data)
    elif isinstance(data, list):
        yield from zip(range(len(data)), value if hasattr(value, "__len__") else (), strict=False)
    elif isinstance(value, Mapping):
        yield from zip(data, value.values(), strict=False)
    else:
        fields = getattr(type(value), "__pydantic_fields__", {})
        names = {name: field.serialization_alias or name for name, field in fields.items()}
        if not names and dataclasses.is_dataclass(value):
            names = {field.name: field.name for field in dataclasses.fields(value)}
        yield from ((key, getattr(value, name)) for name, key in names.items() if key in data)
