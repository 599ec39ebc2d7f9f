"""Calling a saga's functions with the arguments that they were bound to at start-up."""

from datetime import UTC, datetime
from typing import Any, Final

from sagabus.engine.parts import START, Item, Stored
from sagabus.engine.run import ROLLBACK
from sagabus.engine.turn import Faulted, Turn, Unsupplied
from sagabus.errors import BadInput, is_interrupt
from sagabus.plan.contexts import own_context
from sagabus.plan.deferred import immediate
from sagabus.plan.durations import remaining
from sagabus.plan.events import as_declared
from sagabus.plan.nodes import Bound, Param, RunInfo, Value
from sagabus.wire.builtin import describe
from sagabus.wire.codec import encode
from sagabus.wire.messages import Command, Message
from sagabus.wire.routing import routing_key

# A local step is sent its RunInfo, so a larger failure is left out of that. Functions can still ask for it by type.
_INFO_BYTES: Final = 16 * 1024
AT_ONCE: Final = 1
"""The duration of what is already past, since 0 stands for none."""


def call(turn: Turn, bound: Bound, step: str, event: Message | None = None, undoing: Item | None = None) -> Any:
    """`event` is the one being matched or reacted to, and `undoing` the item that a compensation is for."""
    arguments = {}
    try:
        for param in bound.params:
            if param.source == "start":
                argument: Any = turn.run.item(START, 0).command.read(turn.plan.start)
            else:
                argument = _argument(turn, param, event, undoing)
                if argument is None and not param.optional:
                    names = " | ".join(cls.__name__ for cls in param.classes.values())
                    raise Unsupplied(step, f"{bound.name} needs {names}, which this run does not have.")
                if bound.unwraps and turn.plan.locals:
                    argument = [_unwrapped(each) for each in argument] if param.many else _unwrapped(argument)
            arguments[param.name] = argument
    except BadInput as error:
        raise Faulted(step, f"This deploy cannot read what the run has stored for {bound.name}. {error}") from None
    try:
        # In a context of its own, so that no variable which it sets is seen by another run.
        returned = own_context().run(bound.function, **arguments)
    except BaseException as error:
        if is_interrupt(error):
            raise
        raise Faulted(step, f"{bound.name} raised {describe(error)}", error) from None
    try:
        return immediate(returned, bound.name)
    except TypeError as error:
        raise Faulted(step, str(error)) from None


def start_message(turn: Turn) -> Message:
    try:
        return turn.run.item(START, 0).command.read(turn.plan.start)
    except BadInput as error:
        raise Faulted(START, f"This deploy cannot read the run's start. {error}") from None


def duration(turn: Turn, given: int | Bound | None, step: str, event: Message | None = None) -> int:
    """In milliseconds; 0 for none."""
    if not isinstance(given, Bound):
        return 0 if given is None else max(AT_ONCE, given)
    try:
        return max(AT_ONCE, remaining(call(turn, given, step, event), f"What {given.name} returned"))
    except ValueError as error:
        raise Faulted(step, str(error)) from None


def written(command: Any, declared: tuple[type[Command[Any]], ...], bound: Bound, step: str) -> tuple[Stored, str]:
    """A command that a function returned, and its routing key."""
    if type(command) not in declared:
        names = " | ".join(cls.__name__ for cls in declared) or "None"
        raise Faulted(step, f"{bound.name} returned {type(command).__name__}, but declares {names}.")
    spec = command.__wire__
    try:
        return Stored(spec.type, encode(command).decode()), "" if spec.key is None else routing_key(command, spec, "")
    except BadInput as error:
        raise Faulted(step, f"What {bound.name} returned cannot be sent. {error}") from None


def _argument(turn: Turn, param: Param, event: Message | None, undoing: Item | None) -> Any:
    if param.source == "steps":
        return _from_steps(turn, param, undoing is not None or turn.run.phase in ROLLBACK)
    if param.source == "info":
        return as_declared(_info(turn), turn.plan)
    if undoing is None:
        return event if isinstance(event, tuple(param.classes.values())) else None
    if param.source == "answer":
        return _read(undoing.late_success if undoing.late_success.type in param.classes else undoing.answer, param)
    return _read(undoing.trigger if param.source == "event" else undoing.command, param)


def _from_steps(turn: Turn, param: Param, undoing: bool) -> Any:
    run, found = turn.run, []
    for name in param.steps:
        if (step := run.step(name)) is None or not step.items:
            continue
        # What a failed step achieved has been undone, so a step that goes forward may see only why it failed.
        sees_success = undoing or step.outcome == "succeeded"
        only_failure = not param.many and turn.plan.nodes[name].fan_out
        for index in (step.failed_item,) if only_failure else range(step.items):
            item = run.item(name, index)
            is_seen = sees_success or item.outcome in ("failed", "overruled")
            is_late = undoing and item.late_success.type in param.classes
            if is_seen and (answer := _read(item.late_success if is_late else item.answer, param)) is not None:
                if not param.many:
                    return answer
                found.append(answer)
    return found if param.many else None


def _read(stored: Stored, param: Param) -> Message | None:
    cls = param.classes.get(stored.type)
    return None if cls is None else stored.read(cls)


def _unwrapped(argument: Any) -> Any:
    return argument.value if isinstance(argument, Value) else argument


def _info(turn: Turn) -> RunInfo:
    run, cause = turn.run, turn.run.cause
    if cause and cause.payload and len(cause.payload.text) > _INFO_BYTES:
        cause = cause.model_copy(update={"payload": None})
    return RunInfo(
        saga=turn.plan.name,
        version=run.version,
        process_id=run.process_id,
        started_at=datetime.fromtimestamp(run.started / 1000, UTC),
        now=datetime.fromtimestamp(turn.now / 1000, UTC),
        headers=run.headers or {},
        cause=cause,
    )
