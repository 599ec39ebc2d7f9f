"""Whether a second start with a run's ProcessId is the same request again."""

import hashlib

from sagabus.engine.state import START, Item, Run
from sagabus.errors import BadInput, Conflict
from sagabus.plan.nodes import Plan
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.readings import other_input
from sagabus.wire.routing import digest


def check_same(run: Run, plan: Plan, envelope: Envelope) -> None:
    """Raises `Conflict`. Values are compared, as the class that is deployed now reads them, and not their spelling."""
    if run.digest and _has_digest(run, plan, envelope):
        return
    first: Item | None = run.item(START, 0)
    detail = ""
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
    message = decode(plan.start, body)
    texts = [body]
    for options in {}, {"exclude_unset": True}, {"exclude_defaults": True}:
        texts.append(plan.start.__pydantic_serializer__.to_json(message, **options))  # type: ignore[arg-type]
    digests = (hashlib.blake2s(text, digest_size=9).hexdigest() for text in texts)
    return run.digest in digests or run.raw_digest == digest(envelope.type, body.decode())
