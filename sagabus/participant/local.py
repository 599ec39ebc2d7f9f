"""A saga's local steps as the handlers of a participant, which its tracker runs."""

from collections.abc import Sequence
from functools import wraps
from inspect import Parameter, Signature
from typing import Any

from sagabus.participant.context import Context
from sagabus.participant.participant import Participant
from sagabus.plan.deferred import finished, is_async, is_deferred, wraps_async
from sagabus.plan.events import as_declared
from sagabus.plan.local import local_service
from sagabus.plan.nodes import Local, Param, Plan, RunInfo, Value
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.codec import decode


def local_participant(plans: Sequence[Plan]) -> Participant | None:
    locals = [(local, plan) for plan in plans for local in plan.locals]
    if not locals:
        return None
    retention = max(plan.retention for plan in plans) / 1000
    participant = Participant(local_service(plans[0].name), retention=retention)
    for local, plan in locals:
        participant.lifespans_of[participant.handle(_handler(local, plan))] = plan.lifespans
    participant.lifespans += dict.fromkeys(lifespan for plan in plans for lifespan in plan.lifespans)
    return participant


def _handler(local: Local, plan: Plan) -> Any:
    function, params = local.bound.function, local.bound.params

    def arguments(command: Any, ctx: Context) -> dict[str, Any]:
        given = {each.name: _argument(each, command.arguments.get(each.name, []), ctx, plan) for each in params}
        return given | dict.fromkeys(local.contexts, ctx)

    async def finish(returned: Any) -> Any:
        return local.wrap(await finished(returned, local.bound.name))

    async def awaited(_command: Any, _ctx: Context, **resources: Any) -> Any:
        return await finish(function(**arguments(_command, _ctx), **resources))

    def threaded(_command: Any, _ctx: Context, **resources: Any) -> Any:
        returned = function(**arguments(_command, _ctx), **resources)
        return finish(returned) if is_deferred(returned) else local.wrap(returned)

    own = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=cls)
        for name, cls in (("_command", local.command), ("_ctx", Context))
    ]
    declared = Signature([*own, *(each.replace(kind=Parameter.KEYWORD_ONLY) for each in local.resources)])
    for handler in awaited, threaded:
        handler.__name__, handler.__dict__["__signature__"] = local.bound.name, declared
    if is_async(function):
        return awaited
    return wraps(awaited)(threaded) if wraps_async(function) else threaded


def _argument(param: Param, payloads: list[Payload], ctx: Context, plan: Plan) -> Any:
    # Release 0.1.0 put the start among the arguments.
    if param.source == "start" and not payloads:
        return decode(plan.start, ctx._call.job.envelope.headers[h.START] or b"")
    if param.source == "info":
        return as_declared(decode(RunInfo, payloads[0].text.encode()), plan)
    # After a timeout the tracker has no answer, but this participant has recorded the one that came late.
    if param.source == "answer" and not payloads and (late := ctx.original.answer) and late.type in param.classes:
        payloads = [late]
    messages = [decode(param.classes[payload.type], payload.text.encode()) for payload in payloads]
    values = [message.value if isinstance(message, Value) else message for message in messages]
    return values if param.many else values[0] if values else None
