"""Values to JSON and back. A value is read back equal, or it is not written."""

import math
from typing import Any, Final

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import PydanticSerializationError

from sagabus.errors import BadInput, TooLarge
from sagabus.wire.digits import read_exactly
from sagabus.wire.equality import Difference, differences, is_enum_by_value
from sagabus.wire.forms import Form, form_for, form_of
from sagabus.wire.messages import STORED, Message
from sagabus.wire.refusals import explained, problems_in

PAYLOAD_LIMIT: Final = 512 * 1024


_READING_BACK: Final = object()


def encode(model: BaseModel) -> bytes:
    """Raises `BadInput` if a reader with the same class would not get an equal model."""
    try:
        form = form_of(type(model))
        return _write_trusting(form, model) or _write_and_compare(form, model)
    except Exception as error:
        raise _unwritable(model, error) from None


def encode_assigned(model: BaseModel) -> bytes:
    """As `encode`, for a model whose fields have been assigned to, which no validator has seen yet.

    Its validators may therefore change it as it is read, to fill in a total or sort a list, but only once.
    """
    try:
        form = form_of(type(model))
        return _write_unvalidated(form, model) or _write_and_compare(form, model, may_settle=True)
    except Exception as error:
        raise _unwritable(model, error) from None


def decode[Model: BaseModel](cls: type[Model], body: bytes) -> Model:
    model: Model = _read(form := form_of(cls), body, cls)
    if not form.plain and isinstance(model, Message):
        object.__setattr__(model, STORED, body)
    return model


def decode_if_all_known[Model: BaseModel](cls: type[Model], body: bytes) -> Model | None:
    """None unless one pass can tell that the text has no field, at any depth, that the class does not know."""
    form = form_of(cls)
    if not form.plain or form.has_decimals:
        return None
    try:
        model: Model = form.validator.validate_json(body, by_name=True, extra="forbid")
    except ValidationError:
        return None
    return model


def encode_value(value: Any, annotation: Any) -> bytes:
    """Any value that pydantic knows. Raises `BadInput` if it would not be read back equal as that type."""
    if type(value) is annotation and isinstance(value, BaseModel) and value.model_config.get("frozen"):
        return encode(value)
    try:
        form = form_for(annotation)
        is_other_model = isinstance(value, BaseModel) and type(value) is not annotation
        return (None if is_other_model else _write_unvalidated(form, value)) or _write_and_compare(form, value)
    except Exception as error:
        raise _unwritable(value, error) from None


def decode_value(annotation: Any, body: bytes) -> Any:
    return _read(form_for(annotation), body, annotation)


def dump(value: Any, annotation: Any = Any) -> bytes:
    """For JSON that is not read back as the same type, and so cannot be compared."""
    form = form_for(type(value) if annotation is Any and isinstance(value, BaseModel) else annotation)
    return _checked(form, value, _dump(form, value))


def check_json(body: bytes) -> None:
    """For a payload whose class is not known here."""
    decode_value(Any, body)


def too_large(what: str, size: int) -> TooLarge:
    return TooLarge(
        f"{what} is {size:,} bytes, over the limit of {PAYLOAD_LIMIT:,}. Store the bulk elsewhere and send a reference."
    )


def _write_trusting(form: Form, value: Any) -> bytes | None:
    """None where only reading it back can tell that the value arrives equal."""
    if not form.plain:
        return None
    for model in form.models:
        if type.__subclasses__(model):
            return None
    try:
        body = form.serializer.to_json(value, by_alias=True, round_trip=True, warnings="error")
    except PydanticSerializationError:
        return None  # assignment and `model_copy` skip validation, so a part may be of another type, and equal or not
    return None if b"null" in body and form.stray_null(body) else _checked(form, value, body)


def _write_unvalidated(form: Form, value: Any) -> bytes | None:
    if form.needs_validation or (body := _write_trusting(form, value)) is None:
        return None
    return None if form.telltales and any(text in body for text in form.telltales) else body


def _write_and_compare(form: Form, value: Any, may_settle: bool = False) -> bytes:
    body = _checked(form, value, _dump(form, value))
    arrived = _read_back(form, body)
    if (form.trusts_equals and arrived == value) or not (found := list(differences(value, arrived))):
        return body
    lost = _lost_in_json(form, value, body, found)
    if may_settle:
        if not (lost := [each for each in lost if not is_enum_by_value(value, each)]):
            found = _changed_again(form, arrived, body)
        found = lost or found
    for difference in found:
        by_validator = not any(each.path == difference.path[: len(each.path)] for each in lost)
        why = explained(difference, value, by_validator, form.has_serializers)
        raise BadInput(f"{form.name} would not arrive as it is: {why}")
    return body


def _lost_in_json(form: Form, value: Any, body: bytes, found: list[Difference]) -> list[Difference]:
    """The differences that are not the work of validators."""
    try:
        return list(differences(value, form.bare_validator.validate_json(body, by_name=True)))
    except Exception:  # the text is of a shape that only its validators read
        return found


def _changed_again(form: Form, arrived: Any, body: bytes) -> list[Difference]:
    """What the validators would change at every reading. What they draw, such as the time, is theirs to change."""
    again = _read_back(form, _dump(form, arrived))
    drawn = {each.path for each in differences(arrived, _read_back(form, body))}
    return [each for each in differences(arrived, again) if each.path not in drawn]


def _read_back(form: Form, body: bytes) -> Any:
    try:
        return _read(form, body, _READING_BACK)
    except BadInput as error:
        raise BadInput(f"{form.name} would not be read back: {error}") from None


def _dump(form: Form, value: Any) -> bytes:
    try:
        return form.serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
    except PydanticSerializationError as error:
        raise BadInput(f"{form.name} cannot be written as JSON: {error}") from None


def _checked(form: Form, value: Any, body: bytes) -> bytes:
    # pydantic writes NaN and infinity as null.
    if form.has_floats and b"null" in body:
        _check_finite(form.serializer.to_python(value, warnings=False), form.name)
    if len(body) > PAYLOAD_LIMIT:
        raise too_large(form.name, len(body))
    return body


def _read(form: Form, body: bytes, annotation: Any) -> Any:
    try:
        if form.has_decimals:
            return read_exactly(form.validator, body)
        return form.validator.validate_json(body, by_name=True)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a user's validator may raise anything
        raise _unreadable(annotation, error) from None


def _unreadable(annotation: Any, error: BaseException) -> BadInput:
    if annotation is _READING_BACK:
        return BadInput(f"{problems_in(error)}.")
    name = getattr(annotation, "__name__", annotation)
    if not isinstance(error, ValidationError):
        return BadInput(f"The payload is not a valid {name}: {problems_in(error)}")
    if error.errors(include_input=False)[0]["type"] == "json_invalid":
        return BadInput(f"The payload is not JSON. {problems_in(error)}.")
    return BadInput(f"The payload is not a valid {name}: {problems_in(error)}.")


def _unwritable(value: Any, error: Exception) -> BadInput:
    """Writing runs users' code, such as an `__eq__`, and what that raises must not stop a whole partition."""
    if isinstance(error, BadInput):
        return error
    if isinstance(error, PydanticUserError):
        return BadInput(f"pydantic does not know a type in this {type(value).__name__}. Use models or plain data.")
    return BadInput(f"This {type(value).__name__} cannot be written as JSON: {problems_in(error)}")


def _check_finite(value: Any, name: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput(f"{name} holds {value}, which JSON cannot carry. Use None, or a finite number.")
    if isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, dict) else value:
            _check_finite(part, name)
