"""The JSON Schema of one message. It is draft 7, the dialect that AsyncAPI embeds."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from sagabus.errors import DefinitionError
from sagabus.wire.forms import BINARY
from sagabus.wire.messages import Message, spec_of

Schema = dict[str, Any]

DIALECT = "http://json-schema.org/draft-07/schema#"
WIRE = "x-sagabus"
"""Holds what is part of a message's contract but not of its JSON: its type, kind, key and answers."""
SPARSE = "x-sagabus-sparse"
"""Marks an object whose writers leave optional fields out. A model's writers never do."""
HIDDEN_LIMITS = {"max_digits": "x-max-digits", "decimal_places": "x-decimal-places", "tz_constraint": "x-time-zone"}
"""Limits that readers enforce, and for which JSON Schema has no keyword."""


class _Generator(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        made = super().decimal_schema(schema)
        for form in made.get("anyOf", [made]):
            form.pop("pattern", None)  # only some releases of pydantic write one, and an upgrade changes no contract
        return made | _hidden_limits(schema)

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return super().datetime_schema(schema) | _hidden_limits(schema)

    def bytes_schema(self, schema: core_schema.BytesSchema) -> JsonSchemaValue:
        text = super().bytes_schema(schema)
        if self._config.ser_json_bytes != "utf8" or "serialization" in schema:
            return text
        encoded = {"type": "string", "format": "base64url"}
        return {"anyOf": [text, {"type": "object", "properties": {BINARY: encoded}, "required": [BINARY]}]}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        made = super().tuple_schema(schema)
        if "prefixItems" in made:
            if "items" in made:
                made["additionalItems"] = made["items"]
            made["items"] = made.pop("prefixItems")
        return made

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        # This keyword is OpenAPI's, and AsyncAPI gives it another form. The members' `const` fields say the same.
        return {name: value for name, value in super().tagged_union_schema(schema).items() if name != "discriminator"}

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return {**super().typed_dict_schema(schema), SPARSE: True}

    def encode_default(self, dft: Any) -> Any:
        # Older pydantic writes a set in the order of its hashes, which is another in each process.
        with contextlib.suppress(TypeError):
            dft = sorted(dft) if isinstance(dft, Set) else dft
        return super().encode_default(dft)

    def _get_alias_name(self, field: Any, name: str) -> str:
        # A reader may take a field under several names. The contract is the one that is written.
        return str(field.get("serialization_alias", name))


def schema_of(cls: type[Message], at: str = "#") -> Schema:
    """`at` is where it will stand in its document, which references to its own definitions must spell out."""
    prefix = f"{at}/definitions/"
    try:
        schema = cls.model_json_schema(ref_template=prefix + "{model}", schema_generator=_Generator)
    except PydanticUserError as error:
        raise DefinitionError(
            f"{cls.__name__} has no JSON Schema: {error.message}. Describe that field with pydantic's `WithJsonSchema`."
        ) from None
    if definitions := schema.pop("$defs", None):
        # Draft 7 ignores whatever stands beside a `$ref`, which is all there is to a class that refers to itself.
        schema |= definitions.get(schema.pop("$ref", "").removeprefix(prefix), {})
        schema["definitions"] = definitions
    return {WIRE: _wire(cls), **schema}


def _wire(cls: type[Message]) -> dict[str, Any]:
    spec = spec_of(cls)
    if not spec.is_command:
        return {"type": spec.type, "kind": "failure" if spec.is_failure else "event"}
    answers = sorted(spec_of(answer).type for answer in spec.answers)
    return {"type": spec.type, "kind": "command", "key": spec.key, "answers": answers}


def _hidden_limits(schema: Mapping[str, Any]) -> Schema:
    return {keyword: schema[name] for name, keyword in HIDDEN_LIMITS.items() if schema.get(name) is not None}
