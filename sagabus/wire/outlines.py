"""The field names of a stored class, by which a later deploy can see that it would read a renamed one as a default."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sagabus.wire.forms import Node, children_of, form_for, nodes_in
from sagabus.wire.sealed import content_type, is_sealed

Outline = dict[str, list[str]]
"""The names that are written in each object, by the object's path."""

_OBJECTS = ("model-fields", "dataclass-args", "typed-dict")


class _Field(NamedTuple):
    written: str
    read: set[str]
    has_default: bool


def outline_of(cls: type) -> Outline:
    return {path: sorted(field.written for field in fields) for path, fields in _objects(cls).items()}


def renaming(old: Outline, cls: type) -> str:
    """What looks renamed since that outline, as part of a sentence; empty if nothing does."""
    gone, new = [], []
    for path, fields in _objects(cls).items():
        if (before := old.get(path)) is not None:
            gone += [path + name for name in before if not any(name in field.read for field in fields)]
            new += [path + field.written for field in fields if field.has_default and field.read.isdisjoint(before)]
    if not gone or not new:
        return ""
    return (
        f'{cls.__name__} has lost field "{gone[0]}" and gained "{new[0]}", so what is stored would be read as its '
        f'default. If it was renamed, keep its stored name with `Field(alias="{gone[0].rpartition(".")[2]}")`'
    )


def _objects(cls: type) -> dict[str, list[_Field]]:
    return dict(_walk_type(cls, "", ()))


def _walk_type(annotation: Any, path: str, within: tuple[type, ...]) -> Iterator[tuple[str, list[_Field]]]:
    """`within` are the sealed types around it."""
    schema = form_for(annotation).schema
    return _walk(schema, path, {node["ref"]: node for node in nodes_in(schema) if "ref" in node}, within)


def _walk(
    node: Node, path: str, unvisited: dict[str, Node], within: tuple[type, ...]
) -> Iterator[tuple[str, list[_Field]]]:
    kind = node["type"]
    if kind == "definition-ref":
        if target := unvisited.pop(node["schema_ref"], None):
            yield from _walk(target, path, unvisited, within)
    elif kind == "definitions":
        yield from _walk(node["schema"], path, unvisited, within)
    elif is_sealed(cls := node.get("cls", object)):
        if cls not in within:
            yield from _walk_type(content_type(cls), path, (*within, cls))
    elif kind in _OBJECTS:
        fields = node["fields"] if isinstance(node["fields"], dict) else {each["name"]: each for each in node["fields"]}
        described = [_field(name, each) for name, each in fields.items()]
        yield path, described
        for field, each in zip(described, fields.values(), strict=True):
            yield from _walk(each["schema"], f"{path}{field.written}.", unvisited, within)
    elif kind in ("union", "tagged-union"):
        for member in children_of(node):
            # A reference is the class's module and name, and then its address.
            name = (member.get("ref") or member.get("schema_ref") or member["type"]).partition(":")[0]
            yield from _walk(member, f"{path}<{name.rpartition('.')[2]}>.", unvisited, within)
    elif not (kind == "function-before" and node["schema"]["type"] in _OBJECTS):  # that one may move old names itself
        for child in children_of(node):
            yield from _walk(child, path, unvisited, within)


def _field(name: str, node: Node) -> _Field:
    aliases: list[Any] = [node.get("validation_alias", name)]
    while any(isinstance(each, list) for each in aliases):
        aliases = [part for each in aliases for part in (each if isinstance(each, list) else [each])]
    has_default = node["schema"]["type"] == "default" or node.get("required") is False
    return _Field(node.get("serialization_alias", name), {name, *aliases}, has_default)
