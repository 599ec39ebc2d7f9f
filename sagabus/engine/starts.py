"""Whether a second start with a run's ProcessId is the same request again."""

import contextlib
import hashlib
from collections.abc import Iterator, Set
from itertools import islice, permutations, product
from math import factorial
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from sagabus.engine.state import START, Item, Run
from sagabus.errors import BadInput, Conflict
from sagabus.plan.nodes import Plan
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.readings import other_input
from sagabus.wire.routing import digest

_LARGEST_SET = 6
_MOST_ORDERS = factorial(_LARGEST_SET)


def check_same(run: Run, plan: Plan, envelope: Envelope) -> None:
    """Raises `Conflict`. Values are compared, as the class that is deployed now reads them, and not their spelling."""
    if run.digest and _has_digest(run, plan, envelope):
        return
    first: Item | None = run.item(START, 0)
    detail = "" if first or not run.digest else ", or the same in another spelling: release 0.1.0 kept only its digest"
    if first and first.type == envelope.type:
        try:
            difference = other_input(plan.start, (first.given or first.body).encode(), envelope.payload())
        except BadInput:
            detail = ", which this deploy cannot read"
        else:
            if difference is None:
                return
            detail = f" ({difference.where} differs)"
    raise Conflict(
        f'Saga "{plan.name}" already has a run {run._process_id!r}, which began with other input{detail}. Nothing was '
        "started. Look at that run first: if it is the same request, another ProcessId would carry it out twice."
    )


def _has_digest(run: Run, plan: Plan, envelope: Envelope) -> bool:
    """For a run that began in format 1. Its start may be gone, and the class may have gained defaults since."""
    body = envelope.payload()
    digests = (hashlib.blake2s(text, digest_size=9).hexdigest() for text in _texts(plan.start, body))
    return run.raw_digest == digest(envelope.type, body.decode()) or run.digest in digests


def _texts(start: type[BaseModel], body: bytes) -> Iterator[bytes]:
    yield body
    for message in _orders(decode(start, body)):
        for options in {}, {"exclude_unset": True}, {"exclude_defaults": True}:
            with contextlib.suppress(PydanticSerializationError):  # format 1 could not write it, so it began no run
                yield start.__pydantic_serializer__.to_json(message, warnings=False, **options)  # type: ignore[arg-type]


def _orders(value: Any) -> Iterator[Any]:
    """The value with its sets in each order. The digest is of the one that another process's hash seed gave."""
    if isinstance(value, Set) and len(value) <= _LARGEST_SET:
        yield from permutations(value)
    elif isinstance(value, BaseModel):
        for parts in islice(product(*map(_orders, value.__dict__.values())), _MOST_ORDERS):
            copy = value.model_copy()
            copy.__dict__.update(zip(value.__dict__, parts, strict=True))
            yield copy
    else:
        yield value
