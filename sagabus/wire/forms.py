"""What a type's pydantic schema says about its JSON. Worked out once, so that plain types need no check per value."""

import base64
import json
import re
import threading
from collections.abc import Callable, Collection, Iterator
from enum import Flag
from functools import lru_cache
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, SchemaValidator, core_schema

from sagabus.wire.messages import adapter_of

Node = dict[str, Any]
"""One node of a pydantic core schema."""

BINARY: Final = "base64"
"""The only key of the object that stands for bytes which are not UTF-8, where bytes are otherwise written as text."""

_ANNOTATING: Final = {"type", "metadata", "ref", "strict"}
# The nodes whose values always come back equal, and the keys that each may have without changing that.
_PLAIN: Final[dict[str, Collection[str]]] = {
    **dict.fromkeys(("none", "bool", "int", "str", "date", "uuid"), ()),
    **dict.fromkeys(("float", "decimal"), ("allow_inf_nan",)),
    "literal": {"expected"},
    "enum": {"cls", "members", "sub_type"},
    "nullable": {"schema"},
    "list": {"items_schema"},
    "dict": {"keys_schema", "values_schema"},
    "default": {"schema", "default", "default_factory", "default_factory_takes_data"},
    "model": {"cls", "schema", "config", "custom_init", "root_model"},
    "model-fields": {"fields", "model_name", "computed_fields"},
    "model-field": {"schema", "frozen"},
}
_PLAIN_CONFIG: Final = {
    *("title", "allow_inf_nan", "validate_by_name", "validate_by_alias", "ser_json_bytes", "val_json_bytes")
}
_CONSTANT_FACTORIES: Final = (None, list, dict, set, frozenset, tuple, str, int)
# What the serializer writes, with no warning, for a Decimal that is not finite and for None as a key.
_TELLTALES: Final = {"decimal": (b"NaN", b"Infinity"), "dict": (b'"None":',)}
_WRAPPING_VALIDATORS: Final = ("function-before", "function-after", "function-wrap")
_CONVERTING: Final = {"post_init", "custom_init"} | {
    prefix + name for prefix in ("", "str_") for name in ("to_lower", "to_upper", "strip_whitespace")
}
_HOLDING_NODES: Final = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "arguments_schema", "fields"),
    *("choices", "steps", "definitions", "lax_schema", "strict_schema", "json_schema", "python_schema"),
)


class Form:
    def __init__(self, annotation: Any) -> None:
        adapter = adapter_of(annotation)
        is_named = isinstance(annotation, type) and annotation.__module__ not in ("builtins", "typing")
        self.name: str = annotation.__name__ if is_named else "The value"
        self.schema: Node = dict(adapter.core_schema)
        self.validator: Any = adapter.validator
        self.serializer = adapter.serializer
        nodes = list(nodes_in(self.schema))
        kinds = {node["type"] for node in nodes}
        self.plain = all(map(_is_plain, nodes))
        """A valid value comes back equal, unless it holds a subclass of one of `models`."""
        self.models = tuple({node["cls"] for node in nodes if node["type"] == "model"} - {annotation})
        self.needs_validation = bool(self.models or kinds & {"literal", "float"})
        """Without a warning, its serializer takes any model for one of `models`, any value for a `Literal`, and any
        number for a float."""
        self.telltales = [text for kind, texts in _TELLTALES.items() if kind in kinds for text in texts]
        self.has_base_model = any(node.get("cls") is BaseModel for node in nodes)
        self.has_serializers = any(map(_has_serializer, nodes))
        self.stray_null = _stray_null(nodes).search
        """Finds a None that may stand where none is allowed, of which the serializer does not warn either."""
        self.trusts_equals = not any(map(_misleads_equals, nodes))
        self.has_decimals = "decimal" in kinds
        self.has_any = "any" in kinds
        self.has_floats = self.has_any or "float" in kinds
        self.has_defaults = "default" in kinds
        self.may_draw = any(map(_may_draw, nodes))
        """Two readings of one text may differ, because a default factory or a validator is called."""
        self._bare_validator: SchemaValidator | None = None
        if "bytes" in kinds and (widened := _widened(self.schema, {})) != self.schema:
            self.validator = _built_anew(SchemaValidator, widened)
            self.serializer = _built_anew(SchemaSerializer, widened)

    @property
    def bare_validator(self) -> Any:
        """Without the user's validators, which shows what the JSON alone keeps of a value."""
        if self._bare_validator is None:
            self._bare_validator = _built_anew(SchemaValidator, _bare(_widened(self.schema, {})))
        return self._bare_validator


_MOST_KNOWN: Final = 1024
_by_class: Final[dict[type, Form]] = {}
_by_identity: Final[dict[int, tuple[Any, Form]]] = {}
"""Saves a `repr` for each result. The annotation is kept, so that no other takes its id."""


def form_of(cls: type) -> Form:
    if (form := _by_class.get(cls)) is None:
        form = _by_class[cls] = Form(cls)
    return form


def form_for(annotation: Any) -> Form:
    if isinstance(annotation, type):
        return form_of(annotation)
    if (known := _by_identity.get(id(annotation))) is None:
        if len(_by_identity) > _MOST_KNOWN:
            _by_identity.clear()
        known = _by_identity[id(annotation)] = annotation, _form_as_written(annotation, repr(annotation))
    return known[1]


@lru_cache(maxsize=1024)  # an annotation that is evaluated at each call may never equal itself
def _form_as_written(annotation: Any, _: str) -> Form:
    """`A | B` equals `B | A`, but reads differently."""
    return Form(annotation)


def is_open(annotation: Any, or_partly: bool = False) -> bool:
    """Whether it names no class that a value could be read as, like `BaseModel` or a `Protocol`.

    With `or_partly`, an `Any` within it counts too.
    """
    try:
        form = form_for(annotation)
    except Exception:  # pydantic has several errors for a type that it does not know
        return True
    return form.has_base_model or (or_partly and form.has_any)


def nodes_in(node: Node) -> Iterator[Node]:
    yield node
    for child in children_of(node):
        yield from nodes_in(child)


def children_of(node: Node) -> list[Node]:
    children: list[Node] = []
    for key in _HOLDING_NODES:
        _mapped(node.get(key), children.append)
    return children


def serializer_with(form: Form, change: Callable[[Node], Node]) -> Any:
    """As the form's own, but with each node of its schema changed."""
    return _built_anew(SchemaSerializer, _changed(_widened(form.schema, {}), change))


def _changed(node: Node, change: Callable[[Node], Node]) -> Node:
    held = {key: _mapped(node[key], lambda child: _changed(child, change)) for key in _HOLDING_NODES if key in node}
    return change(node | held)


def _mapped(held: Any, change: Callable[[Node], Any]) -> Any:
    """What a key of a node holds, with each node in it changed. It may be one node, a list, or a dict by name."""
    if isinstance(held, list | tuple):
        return type(held)(_mapped(each, change) for each in held)
    if not isinstance(held, dict):
        return held
    if isinstance(held.get("type"), str):
        return change(held)
    return {name: _mapped(each, change) for name, each in held.items()}


def _is_plain(node: Node) -> bool:
    kind = node["type"]
    if kind not in _PLAIN or node.keys() - _PLAIN[kind] - _ANNOTATING:
        return False
    if kind == "model":
        is_ordinary = node["cls"] is not BaseModel and not node["custom_init"]
        return is_ordinary and node.get("config", {}).keys() <= _PLAIN_CONFIG
    if kind == "dict":
        return bool(node.get("keys_schema", {}).get("type") == "str")
    if kind == "enum":
        return not issubclass(node["cls"], Flag) and all(type(each.value) in (str, int) for each in node["members"])
    return kind != "literal" or all(type(each) is str for each in node["expected"])


def _stray_null(nodes: list[Node]) -> re.Pattern[bytes]:
    optional, required = set[str](), set[str]()
    for node in nodes:
        if node["type"] == "model-fields":
            for name, field in node["fields"].items():
                schema = field["schema"]["schema"] if field["schema"]["type"] == "default" else field["schema"]
                (optional if schema["type"] in ("nullable", "none") else required).add(name)
    if any(node["type"] == "dict" for node in nodes):
        optional.clear()  # a key may be spelled as a field is
    allowed = (re.escape(f"{json.dumps(name, ensure_ascii=False)}:null") for name in optional - required)
    return re.compile(("null" + "".join(f"(?<!{each})" for each in allowed)).encode())


def _misleads_equals(node: Node) -> bool:
    """Whether `==` can hold between values that a reader tells apart, such as two named tuples or two `StrEnum`s."""
    if node["type"] == "model":
        return node["cls"] is BaseModel or node["cls"].__eq__ is not BaseModel.__eq__
    if node["type"] == "literal":
        return any(type(each) is not str for each in node["expected"])
    return node["type"] in ("enum", "named-tuple", "call", "dataclass")  # older pydantic calls a named tuple's class


def _may_draw(node: Node) -> bool:
    calls = node["type"].startswith("function") or node.get("post_init") or node.get("custom_init")
    return bool(calls) or node.get("default_factory") not in _CONSTANT_FACTORIES


def _has_serializer(node: Node) -> bool:
    return "serialization_exclude_if" in node or _is_users(node.get("serialization", {}).get("function"))


def _is_users(function: Any) -> bool:
    """pydantic builds some of its own types, such as deques and paths, from validators and serializers."""
    return function is not None and not (getattr(function, "__module__", None) or "").startswith("pydantic")


_building: Final = threading.Lock()


def _built_anew(build: Callable[[Any], Any], schema: Node) -> Any:
    """pydantic ignores the schema of a class that is complete, and takes the class's own validator or serializer.

    So the classes count as incomplete for this moment, as they do during `model_rebuild`.
    """
    classes = {node["cls"] for node in nodes_in(schema) if node["type"] in ("model", "dataclass")}
    with _building:
        complete = [cls for cls in classes if vars(cls).get("__pydantic_complete__")]
        try:
            for cls in complete:
                cls.__pydantic_complete__ = False
            return build(schema)
        finally:
            for cls in complete:
                cls.__pydantic_complete__ = True


def _bare(node: Node) -> Any:
    is_validator = node["type"] in _WRAPPING_VALIDATORS and _is_users(node["function"]["function"])
    # One that runs first may be what reads a serializer's output.
    if is_validator and (node["type"] == "function-after" or not _has_serializer(node)):
        # A chain of one keeps both this node's `ref` and the inner one's.
        return core_schema.chain_schema([_bare(node["schema"])], ref=node.get("ref"))
    bare = {key: _mapped(held, _bare) if key in _HOLDING_NODES else held for key, held in node.items()}
    if "config" in bare:
        bare["config"] = {key: value for key, value in bare["config"].items() if key not in _CONVERTING}
    return {key: value for key, value in bare.items() if key not in _CONVERTING}


def _widened(node: Node, config: Node) -> Any:
    """The schema, with any bytes allowed where pydantic takes only UTF-8.

    Such bytes stay text while they can, since that is how stored data holds them, and base64 would read it wrongly.
    """
    config = node.get("config", config)
    if node["type"] == "bytes" and config.get("ser_json_bytes", "utf8") == "utf8" and "serialization" not in node:
        plain = {key: value for key, value in node.items() if key != "ref"}
        binary = core_schema.chain_schema([core_schema.no_info_plain_validator_function(_read_binary), plain])
        return core_schema.union_schema(
            [plain, binary],
            mode="left_to_right",
            ref=node.get("ref"),
            serialization=core_schema.plain_serializer_function_ser_schema(_write_bytes, when_used="json"),
        )
    held: Node = {
        key: _mapped(node[key], lambda child: _widened(child, config)) for key in _HOLDING_NODES if key in node
    }
    if node["type"] == "call" and "serialization" not in node:
        # A named tuple, whose members older pydantic would write without regard to their schemas.
        members = held["arguments_schema"]["arguments_schema"]
        held["serialization"] = core_schema.tuple_schema([each["schema"] for each in members])
    return node | held


def _write_bytes(value: Any) -> str | dict[str, str]:
    if not isinstance(value, bytes):
        raise PydanticSerializationUnexpectedValue("Expected bytes")
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {BINARY: base64.urlsafe_b64encode(value).decode()}


def _read_binary(value: Any) -> bytes:
    if not isinstance(value, dict) or not isinstance(value.get(BINARY), str):
        raise ValueError(f'expected text, or {{"{BINARY}": ...}}')
    return base64.b64decode(value[BINARY], altchars=b"-_", validate=True)
