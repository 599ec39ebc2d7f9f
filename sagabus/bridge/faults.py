"""Whose fault it is that a mapping raised. In doubt it is not the record's: a retry is seen, and loses nothing."""

import asyncio
import re
import ssl
import traceback
from collections.abc import Iterator
from typing import Literal

from sagabus.errors import BadInput
from sagabus.wire.builtin import Fail

Fault = Literal["record", "unknown schema", "outside"]

# What parsing and converting raise, with their subclasses. By package and name, since most need not be installed.
_OF_DATA = {
    "builtins": {
        *("ArithmeticError", "AssertionError", "AttributeError", "EOFError", "LookupError", "NameError"),
        *("RecursionError", "StopIteration", "TypeError", "ValueError"),
    },
    "_csv": {"Error"},
    "confluent_kafka": {"SerializationError"},
    "fastavro": {"SchemaResolutionError", "ValidationError"},
    "google": {"DecodeError", "EncodeError", "ParseError"},
    "gzip": {"BadGzipFile"},
    "jsonschema": {"ValidationError"},
    "pydantic_core": {"PydanticSerializationError"},
    "sagabus": {"Forgotten"},
    "struct": {"error"},
    "xml": {"ExpatError", "ParseError"},
    "zlib": {"error"},
}
# A proxy's error page makes these raise what a bad record would, such as `JSONDecodeError`.
_CLIENTS = re.compile(r"(aiohttp|httpx2?|requests|urllib3)\.|confluent_kafka\..*\.schema_registry_client$")
# These are also an `EOFError` and a `ValueError`.
_OF_CONNECTIONS = asyncio.IncompleteReadError, ssl.SSLError
_SCHEMA_NOT_FOUND = 40403


def fault_of(error: BaseException) -> Fault:
    """It is the record's only if all that led to it is too, for libraries wrap an outage in errors of their own."""
    faults = set(map(_own_fault, _causes(error)))
    return "outside" if "outside" in faults else "unknown schema" if "unknown schema" in faults else "record"


def _causes(error: BaseException) -> Iterator[BaseException]:
    found, seen = [error], {id(error)}
    for each in found:
        if isinstance(each, BaseExceptionGroup):
            earlier = list(each.exceptions)
        elif type(each) is RuntimeError and isinstance(each.__cause__, StopIteration):
            earlier = [each.__cause__]  # Python's own wrapper, from a coroutine or a generator
        else:
            yield each
            # This is the mapping's own word, whatever it had caught.
            before = _context_of(each) if each.__cause__ is None else each.__cause__
            earlier = [] if before is None or isinstance(each, BadInput | Fail) else [before]
        found += [cause for cause in earlier if id(cause) not in seen]
        seen.update(map(id, earlier))


def _context_of(error: BaseException) -> BaseException | None:
    """Not one that sagabus was handling. Compiled code can leave that behind, as the context of all later errors."""
    context = error.__context__
    caught = context.__traceback__ if context is not None else None
    is_ours = caught is not None and str(caught.tb_frame.f_globals.get("__name__")).startswith("sagabus.")
    return None if is_ours or isinstance(context, asyncio.CancelledError) else context


def _own_fault(error: BaseException) -> Fault:
    if isinstance(error, BadInput | Fail):
        return "record"
    if type(error).__name__ == "SchemaRegistryError" and getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
        return "unknown schema"
    is_of_data = any(cls.__name__ in _OF_DATA.get(cls.__module__.partition(".")[0], ()) for cls in type(error).__mro__)
    modules = {str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_outside = isinstance(error, _OF_CONNECTIONS) or any(map(_CLIENTS.match, modules))
    return "record" if is_of_data and not is_outside else "outside"
