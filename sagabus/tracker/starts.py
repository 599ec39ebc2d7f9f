"""Whether a second start with a run's ProcessId is the same request again."""

from sagabus.engine.parts import START
from sagabus.errors import BadInput, Conflict
from sagabus.format1.runs import has_digest
from sagabus.plan.nodes import Plan
from sagabus.tracker.cached import CachedRun
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.readings import other_input


def check_same(run: CachedRun, plan: Plan, envelope: Envelope) -> None:
    """Raises `Conflict`. Values are compared, as the class that is deployed now reads them, and not their spelling."""
    decode(plan.start, envelope.payload())  # one that cannot be read is bad input, and no conflict
    if run.start_digests and has_digest(run.start_digests, plan.start, envelope):
        return
    first = run.find_item(START, 0)
    is_lost = run.start_digests and not first
    detail = ", or the same in another spelling: release 0.1.0 kept only its digest" if is_lost else ""
    if first and first.command.type == envelope.type:
        try:
            difference = other_input(plan.start, (first.as_sent or first.command.text).encode(), envelope.payload())
        except BadInput:
            detail = ", which this deploy cannot read"
        else:
            if difference is None:
                return
            detail = f" ({difference.where} differs)"
    raise Conflict(
        f'Saga "{plan.name}" already has a run {run.process_id!r}, which began with other input{detail}. Nothing was '
        "started. Look at that run first: if it is the same request, another ProcessId would carry it out twice."
    )
