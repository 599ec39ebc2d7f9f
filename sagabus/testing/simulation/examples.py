"""Messages for the simulator to start runs with, and to answer with where no real handler does."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import orjson

from sagabus.engine.parts import START
from sagabus.engine.run import RunState
from sagabus.errors import BadInput, DefinitionError
from sagabus.plan.index import spelling, value_at
from sagabus.plan.nodes import Plan
from sagabus.wire.codec import decode
from sagabus.wire.messages import Message
from sagabus.wire.sealed import CONTENT, MADE_UP, Token

_FORMATS = {
    "date-time": "2030-01-01T00:00:00Z",
    "date": "2030-01-01",
    "time": "12:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "uuid4": "00000000-0000-4000-8000-000000000001",
    "uri": "https://example.com/",
    "email": "someone@example.com",
}


class Examples:
    def __init__(self, given: Iterable[Message]) -> None:
        self._given: dict[type[Message], list[Any]] = {}
        for message in given:
            self._given.setdefault(type(message), []).append(message)

    def all_of[M: Message](self, cls: type[M]) -> list[M]:
        return self._given.get(cls) or [self.one(cls, {})]

    def one[M: Message](self, cls: type[M], known: Mapping[str, Any]) -> M:
        """The user's, or else one made up. Fields named like one in `known` take its value, as ids usually do."""
        if cls in self._given:
            return self._given[cls][0]  # type: ignore[no-any-return]
        fields = _made_up(cls)
        for values in {name: known.get(name, value) for name, value in fields.items()}, fields:
            try:
                return decode(cls, orjson.dumps(values))
            except BadInput as error:
                problem = error
        raise DefinitionError(f"The simulator cannot make up a {cls.__name__}. Give one among `examples`. {problem}")

    def bearing[M: Message](self, cls: type[M], known: Mapping[str, Any], field: str, value: Any) -> M:
        """One whose field, which may be a path, has this value. The field's type may be another than the value's."""
        path = field.split(".")
        for form in value, spelling(value):
            with contextlib.suppress(ValueError, BadInput):
                fields = _with(self.one(cls, known), path, form)
                event = cls.model_validate(fields, strict=False, by_alias=False, by_name=True)
                if spelling(value_at(event, path)) == spelling(value):
                    return event
        raise DefinitionError(
            f'The simulator cannot make up a {cls.__name__} whose "{field}" is {value!r}. Give one among `examples`, '
            "and an example of the message that the value comes from."
        )


def known_to(plan: Plan, run: RunState) -> dict[str, Any]:
    """The fields of the start and of the answers so far, from which an event can take the ids that `match` compares."""
    items = [item for name in (START, *plan.nodes) if (item := run.find_item(name, 0))]
    texts = [orjson.loads(text) for item in items for text in (item.command.text, item.answer.text) if text]
    return {name: value for fields in texts if isinstance(fields, dict) for name, value in fields.items()}


def _with(whole: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    fields = dict(whole or {})
    return fields | {path[0]: _with(fields.get(path[0]), path[1:], value)}


@cache
def _made_up(cls: type[Message]) -> dict[str, Any]:
    schema = cls.model_json_schema()
    fields: dict[str, Any] = _value(schema, "", lambda reference: schema["$defs"][reference.rpartition("/")[2]], 0)
    return fields


def _value(schema: dict[str, Any], name: str, resolve: Callable[[str], dict[str, Any]], depth: int) -> Any:
    if "$ref" in schema:
        return _value(resolve(schema["$ref"]), name, resolve, depth + 1)
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        return _value(alternatives[0 if depth < 4 else -1], name, resolve, depth)
    if CONTENT in schema and "sealed" in schema.get("properties", ()):
        text = orjson.dumps(_value(schema[CONTENT], name, resolve, depth))
        return {"sealed": str(Token(MADE_UP, text + b" " * (-len(text) % 3)))}
    match schema.get("type"):
        case "object":
            return {key: _value(schema["properties"][key], key, resolve, depth) for key in schema.get("required", ())}
        case "array":
            count = min(max(schema.get("minItems", 0), 2 if depth < 4 else 0), schema.get("maxItems", 2**31))
            items = schema.get("prefixItems") or [schema.get("items", {})] * count
            return [_value(item, f"{name}-{index + 1}", resolve, depth) for index, item in enumerate(items)]
        case "integer" | "number":
            return min(
                max(1, schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1), schema.get("maximum", 2**31)
            )
        case "string":
            return (
                _FORMATS.get(schema.get("format", ""))
                or name.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
            )
    return True if schema.get("type") == "boolean" else None
