"""The field that holds an encrypted value. Carrying one needs no key and no extra; `sagabus.vault` opens it."""

import base64
import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PydanticSchemaGenerationError,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError

from sagabus.errors import DefinitionError

KEY_ID: Final = "[0-9a-f]{32}"
TOKEN: Final = re.compile(rf"v1\.({KEY_ID})\.((?:[A-Za-z0-9_-]{{4}})+)")
MADE_UP: Final = "0" * 32
"""The key id of the simulator's examples, whose data is not encrypted. Only a vault in memory opens them."""
CONTENT: Final = "contentSchema"

_FIELD: Final = re.compile(rf'\{{\s*"sealed"\s*:\s*"{TOKEN.pattern}"\s*\}}')
_CHECK: Final = "__check__"
_NOT_SEALED: Final = "Input should be a sealed value. Make one with `await vault.seal(value, subject=...)`"
_describing: Final[ContextVar[tuple[type, ...]]] = ContextVar("describing", default=())


class Token(NamedTuple):
    key_id: str
    data: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        _, key_id, data = text.split(".")
        return cls(key_id, base64.urlsafe_b64decode(data))

    def __str__(self) -> str:
        return f"v1.{self.key_id}.{base64.urlsafe_b64encode(self.data).decode()}"


class Sealed[T](BaseModel):
    """A field that holds a `T`, encrypted for one subject. `Vault.seal` makes one, and `Vault.open` reads it."""

    __slots__ = (_CHECK,)

    model_config = ConfigDict(frozen=True)

    sealed: str = Field(json_schema_extra={"pattern": f"^{TOKEN.pattern}$"})
    """The id of the subject's key, and the ciphertext."""

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if isinstance(content := content_type(cls), str):
            raise DefinitionError(f'`Sealed["{content}"]` cannot look that name up. Write it without quotes.')
        try:
            TypeAdapter(content)
        except PydanticSchemaGenerationError:
            raise DefinitionError(
                f"pydantic does not know a type in {cls.__name__}. Use models or plain data."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle cannot find a parametrised class by its name.
        return _holding, (content_type(type(self)), self.sealed)

    @model_validator(mode="wrap")
    @classmethod
    def _take_only_sealed(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(given, Sealed):
            if not (check := getattr(given, _CHECK, None)):
                return given if type(given) is cls else cls.model_construct(sealed=given.sealed)
            if problem := check(content_type(cls)):
                raise _refusal(cls, problem)
            return cls.model_construct(sealed=given.sealed)
        text = given.get("sealed") if isinstance(given, dict) and len(given) == 1 else None
        if not isinstance(text, str) or not TOKEN.fullmatch(text):
            raise _refusal(cls, _NOT_SEALED)
        return validate(given)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler, /) -> JsonSchemaValue:
        """With the schema of what is inside, which is part of the contract between those who seal and open it."""
        made = handler(schema)
        if cls not in (around := _describing.get()):  # a type may hold a sealed value of itself
            with _describing.set((*around, cls)):
                content = handler(TypeAdapter(content_type(cls)).core_schema)
            handler.resolve_ref_schema(made).update({"description": "An encrypted value.", CONTENT: content})
        return made


def content_type(cls: type[Sealed[Any]]) -> Any:
    for base in cls.__mro__:
        generic = getattr(base, "__pydantic_generic_metadata__", {})
        if generic.get("origin") is Sealed:
            return generic["args"][0]
    return Any


def without_ciphertext(json_text: str) -> str:
    """For people to read."""
    return _FIELD.sub("<sealed>", json_text)


def is_sealed(annotation: object) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Sealed)


def newly_sealed(content: Any, token: Token, check: Callable[[Any], str]) -> Sealed[Any]:
    """Only a field knows the type that its value will be opened as. `check` says why it would not come back equal.

    The field keeps a copy without the check, and so without the plaintext. Copies and pickles leave slots out too.
    """
    sealed = _holding(content, str(token))
    object.__setattr__(sealed, _CHECK, check)
    return sealed


def _holding(content: Any, text: str) -> Sealed[Any]:
    return Sealed[content].model_construct(sealed=text)


def _refusal(cls: type, why: str) -> ValidationError:
    """pydantic would attach the input to any other error."""
    error = PydanticCustomError("sealed", "{why}", {"why": why})
    return ValidationError.from_exception_data(cls.__name__, [{"type": error, "input": "(hidden)"}])
