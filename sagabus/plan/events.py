"""The classes by which a saga's results and failures are read."""

from sagabus.plan.nodes import Plan, RunInfo
from sagabus.plan.signatures import Wanted
from sagabus.wire.builtin import declare
from sagabus.wire.messages import Message, is_message, spec_of


def events_of(plan: Plan) -> set[type[Message]]:
    returned = Wanted.of(plan.result.returns).types if plan.result else ()
    classes: set[type[Message]] = {*filter(is_message, returned), *spec_of(plan.start).answers}
    for node in plan.nodes.values():
        classes.update(node.answers.values(), node.compensation_answers.values(), node.triggers.values())
    return classes


def as_declared(info: RunInfo, plan: Plan) -> RunInfo:
    if info.cause:
        declare(events_of(plan), info.cause.payload)
    return info
