"""The generated files: `asyncapi.json`, and `json/TYPE.json` for each message."""

import json
from pathlib import Path
from typing import Any

from sagabus.contracts.asyncapi import asyncapi
from sagabus.contracts.catalog import Catalog
from sagabus.contracts.schema import DIALECT, WIRE, Schema, schema_of
from sagabus.errors import BadInput

_DOCUMENT, _MESSAGES = "asyncapi.json", "json"


class Folder:
    """Both sides of a comparison: the schemas that the folder has, and those of the code."""

    def __init__(self, path: Path, catalog: Catalog) -> None:
        self.current = {name: {"$schema": DIALECT, **schema_of(cls)} for name, cls in catalog.messages.items()}
        self._wanted = {path / _MESSAGES / f"{name}.json": _text(schema) for name, schema in self.current.items()}
        self._wanted[path / _DOCUMENT] = _text(asyncapi(catalog))
        found = {file: _read(file) for file in sorted((path / _MESSAGES).glob("*.json"))}
        self._ours = {file: schema for file, schema in found.items() if schema}
        self.stored: dict[str, Schema] = {schema[WIRE]["type"]: schema for schema in self._ours.values()}

    def stale(self) -> list[Path]:
        """The files that `write` would add, change or remove."""
        differing = [file for file, text in self._wanted.items() if not file.is_file() or file.read_bytes() != text]
        return sorted({*differing, *(self._ours.keys() - self._wanted.keys())})

    def write(self) -> None:
        for file in self.stale():
            if file in self._wanted:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(self._wanted[file])
            else:
                file.unlink()


def _text(document: Any) -> bytes:
    return (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode()


def _read(file: Path) -> Schema | None:
    """None for a file that is someone else's."""
    damaged = f"{file} is damaged. Restore it from version control, or delete it."
    try:
        schema = json.loads(file.read_bytes())
    except ValueError:
        raise BadInput(damaged) from None
    if not isinstance(schema, dict) or WIRE not in schema:
        return None
    wire = schema[WIRE] if isinstance(schema[WIRE], dict) else {}
    if not {"type", "kind", *(("key", "answers") if wire.get("kind") == "command" else ())} <= wire.keys():
        raise BadInput(damaged)
    return schema
