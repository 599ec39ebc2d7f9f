"""JSON as people give it: in an argument, a file or standard input. Its text is checked, and never rewritten."""

import contextlib
import json
import os
import sys

from sagabus.errors import BadInput, TooLarge
from sagabus.wire.builtin import Payload
from sagabus.wire.codec import PAYLOAD_LIMIT

# The widest encoding takes four bytes for a character, and its mark four more.
_MOST_BYTES = 4 * PAYLOAD_LIMIT + 4


def read_message(type_name: str, given: str) -> Payload:
    if not (text := read_json(given)).startswith("{"):
        raise BadInput("The payload must be one JSON object; {} if there are no fields.")
    return Payload(type=type_name, text=text)


def read_json(given: str) -> str:
    """`given` is JSON itself, a file's name with or without a leading @, or - for standard input."""
    if given == "-" or given.startswith("@") or (not given.startswith("{") and os.path.exists(given)):
        name = given.removeprefix("@")
        return _checked(_read(name), "Standard input" if name == "-" else name)
    return _checked(os.fsencode(given), "The argument", " Put JSON in single quotes, or name a file that exists.")


def _read(name: str) -> bytes:
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{name} cannot be read: {error.strerror}.") from None
    if len(data) > _MOST_BYTES:
        raise TooLarge(f"The payload is over the limit of {PAYLOAD_LIMIT:,} bytes. Send a reference to the bulk.")
    return data


def _checked(data: bytes, where: str, advice: str = "") -> str:
    try:
        text = data.decode(json.detect_encoding(data))
        json.loads(text, parse_int=str, parse_float=str, parse_constant=_no_constant, object_pairs_hook=_no_repeats)
    except UnicodeDecodeError as error:
        raise BadInput(f"{where} is not UTF-8, at byte {error.start}. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        found = repr(error.doc[error.pos : error.pos + 20]) if error.doc[error.pos :] else "nothing more"
        place = f"at line {error.lineno} column {error.colno} it has {found}"
        raise BadInput(f"{where} is not valid JSON: {place} ({error.msg}).{advice}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{where} is not valid JSON: {error}.{advice}") from None
    return text.strip()


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is no JSON number")


def _no_repeats(pairs: list[tuple[str, object]]) -> None:
    seen = set()
    for name, _ in pairs:
        if name in seen:
            raise ValueError(f"the field {name[:100]!r} is given twice")
        seen.add(name)
