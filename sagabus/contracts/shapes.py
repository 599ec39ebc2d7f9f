"""How the JSON that two schemas describe differs, where a reader of one could trip on a writer of the other."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from sagabus.contracts.schema import HIDDEN_LIMITS, SPARSE, Schema

_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "contentMediaType", "allOf", "not"),
    *HIDDEN_LIMITS.values(),
)
_PARTS = {"items": "[]", "additionalItems": "[]", "propertyNames": "{key}", "contentSchema": ""}
_NEW_FIELD = "Keep it as it was, and add a field with a default for the new form."


class Difference(NamedTuple):
    field: str
    what: str
    remedy: str


class Comparison:
    def __init__(self, old: Schema, new: Schema) -> None:
        self._old, self._new = old, new
        self._compared: dict[tuple[int, int], list[Difference]] = {}

    def differences(self) -> list[Difference]:
        return [each._replace(field=each.field.removeprefix(".")) for each in self._within("", self._old, self._new)]

    def _within(self, field: str, old: Any, new: Any) -> list[Difference]:
        if (pair := (id(old), id(new))) not in self._compared:
            # A type may hold itself. Whatever differs is reported where the pair is first met.
            self._compared[pair] = []
            self._compared[pair] = self._unions(_members(old, self._old), _members(new, self._new))
        return [each._replace(field=field + each.field) for each in self._compared[pair]]

    def _unions(self, old: list[Schema], new: list[Schema]) -> list[Difference]:
        gone = [was for was in old if all(self._pair(was, now) for now in new)]
        came = [now for now in new if all(self._pair(was, now) for was in old)]
        if not gone and not came:
            return []
        if len(gone) == len(came) and all(_name(was) == _name(now) for was, now in zip(gone, came, strict=True)):
            return [each for was, now in zip(gone, came, strict=True) for each in self._pair(was, now)]
        if not came:
            return [Difference("", f"no longer takes {_names(gone)}, which older writers send", "Keep taking it.")]
        if not gone:
            remedy = "Let every reader take it before any writer sends it, or put it in a new field with a default."
            return [Difference("", f"may now be {_names(came)}, which older readers refuse", remedy)]
        return [Difference("", f"changed from {_names(gone)} to {_names(came)}", _NEW_FIELD)]

    def _pair(self, old: Schema, new: Schema) -> list[Difference]:
        if _name(old) != _name(new):
            return [Difference("", f"changed from {_name(old)} to {_name(new)}", _NEW_FIELD)]
        return list(self._alike(old, new))

    def _alike(self, old: Schema, new: Schema) -> Iterator[Difference]:
        for limit in _LIMITS:
            if old.get(limit) != new.get(limit):
                was, now = (json.dumps(each[limit]) if limit in each else "none" for each in (old, new))
                what = f"changed its {limit} from {was} to {now}, so one side can write what the other refuses"
                yield Difference("", what, "Keep the limit, and check the value in the handler.")
        for part, field in _PARTS.items():
            yield from self._parts(field, old.get(part), new.get(part))
        yield from self._entries(old, new)
        yield from self._fields(old, new)

    def _parts(self, field: str, old: Any, new: Any) -> Iterator[Difference]:
        if isinstance(old, list) and isinstance(new, list):
            # Another length shows in `minItems` and `maxItems`.
            for index, pair in enumerate(zip(old, new, strict=False)):
                yield from self._within(f"[{index}]", *pair)
        elif isinstance(old, list) or isinstance(new, list):
            yield Difference("", "changed between a list and a tuple", _NEW_FIELD)
        elif old or new:
            yield from self._within(field, old, new)

    def _entries(self, old: Schema, new: Schema) -> Iterator[Difference]:
        was, now = old.get("additionalProperties", True), new.get("additionalProperties", True)
        if now is False and was is not False:
            yield Difference("", "now refuses unknown fields, which writers may send", 'Remove `extra="forbid"`.')
        elif isinstance(was, dict) or isinstance(now, dict):
            yield from self._within("{}", was, now)
        was, now = old.get("patternProperties", {}), new.get("patternProperties", {})
        if was.keys() != now.keys():
            yield Difference("{key}", f"changed its pattern from {list(was)} to {list(now)}", _NEW_FIELD)
        for pattern in sorted(was.keys() & now.keys()):
            yield from self._within("{}", was[pattern], now[pattern])

    def _fields(self, old: Schema, new: Schema) -> Iterator[Difference]:
        were, are = old.get("properties", {}), new.get("properties", {})
        for name in sorted({*were, *are}):
            if problem := _presence(name, old, new):
                yield Difference(f".{name}", *problem)
            if name in were and name in are:
                yield from self._within(f".{name}", were[name], are[name])


def _presence(name: str, old: Schema, new: Schema) -> tuple[str, str] | None:
    was_required, is_required = name in old.get("required", ()), name in new.get("required", ())
    if name not in new.get("properties", ()):
        harm = "require it" if was_required else "would take its default without a word"
        return f"was removed, and older readers {harm}", "Keep writing it until no reader uses it."
    if is_required and not was_required:
        return "is newly required, and older writers may leave it out", "Give it a default."
    if was_required and not is_required and SPARSE in new:
        return "may now be left out, and older readers require it", "Keep it required."
    if name not in old.get("properties", ()) and old.get("additionalProperties") is False:
        return "is new, and older readers refuse unknown fields", 'Deploy them without `extra="forbid"` first.'
    return None


def _members(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> list[Schema]:
    """The alternatives that a schema allows, with references followed and each value of an enum on its own."""
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    rest = {name: value for name, value in schema.items() if name not in ("$ref", "anyOf", "oneOf", "enum")}
    if (reference := schema.get("$ref")) in followed:
        return []
    if reference:
        target = root.get("definitions", {}).get(reference.removeprefix("#/definitions/"), {"format": reference})
        return _members(target | rest, root, (*followed, reference))
    if "enum" in schema:
        return [rest | {"const": value} for value in schema["enum"]]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [member | rest for option in options for member in _members(option, root, followed)]
    return [schema]


def _name(member: Schema) -> str:
    if "const" in member:
        return json.dumps(member["const"], ensure_ascii=False)
    kind = str(member.get("type", "anything"))
    return f"{kind} ({member['format']})" if "format" in member else kind


def _names(members: list[Schema]) -> str:
    return " or ".join(each.get("title", "object") if "properties" in each else _name(each) for each in members)
