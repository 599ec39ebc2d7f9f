"""Reading a participant's handlers at start-up: what each takes, what it may answer, and what is wrong with it."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Concatenate

from sagabus.participant import limits
from sagabus.participant.context import Context
from sagabus.participant.handler import Handler
from sagabus.participant.participant import HandleOptions, OnOptions, Participant
from sagabus.plan import retry
from sagabus.plan.deferred import is_async, wraps_async
from sagabus.plan.signatures import UNSAID, Problem, Wanted, name_of, signature
from sagabus.telemetry.watchdog import HANDLER_TASK
from sagabus.wire.messages import BUILT_IN, Command, Event, Message, complete, is_message, spec_of

Middleware = Callable[Concatenate[Any, Context, Callable[[], Awaitable[Any]], ...], Awaitable[Any]]
"""An `async (message, ctx, call_next)` function that wraps a handler, and returns `await call_next()`."""


def read_handler(
    participant: Participant,
    function: Callable[..., Any],
    commands: bool,
    options: dict[str, Any],
    outer: Sequence[Middleware],
) -> Handler:
    _check_options(options, HandleOptions if commands else OnOptions)
    found = signature(function)
    first, rest = next(iter(found.parameters.values()), None), list(found.parameters.values())[1:]
    takes = Wanted.of(first.annotation).types if first else ()
    kind = Command if commands else Event
    if first is None or not takes or not all(is_message(cls, kind) for cls in takes):
        other = "`on` for events" if commands else "`handle` for commands"
        raise Problem(f"must take a {kind.__name__} class, or a union of them, as its first parameter. Use {other}.")
    of = options.get("of", ())
    handler = Handler(
        function,
        name_of(function),
        f"{HANDLER_TASK}{participant.name}.{name_of(function)}",
        commands,
        takes,
        is_async(function),
        not wraps_async(function) or bool(participant.inbox and participant.inbox.takes_every_call),
        bool(options.get("atomic")),
        options.get("retry") or participant.retry or retry.DEFAULT,
        [*outer, *participant.middleware, *options.get("middleware", ())],
        options.get("key"),
        [of] if isinstance(of, str) else of,
        first.name,
    )
    handler.limit = options.get("limit")
    for param in rest:
        _read_param(handler, param.name, Wanted.of(param.annotation), has_default=param.default is not UNSAID)
    for name in [
        name for name, wanted in handler.wants.items() if participant.inbox and participant.inbox.provides(wanted)
    ]:
        handler.inbox_params[name] = handler.wants.pop(name)
    _read_returns(handler, found.return_annotation)
    for cls in *takes, *handler.returns:
        complete(cls)
    for cls in takes:
        _check_taken(participant, handler, cls)
    return handler


def check_original(handler: Handler, handlers: Sequence[Handler]) -> None:
    """A compensation may count on its original's answer only where no answer means no effect."""
    for cls in handler.originals.values() if handler.needs_original else ():
        givers = [each for each in handlers if cls in each.returns]
        if not givers or not all(each.atomic for each in givers):
            raise Problem(
                f"asks for {cls.__name__}, but a compensation also runs when nobody knows what happened. Declare the "
                f"parameter as `{cls.__name__} | None`, or, if the handler that answers it has no effect outside "
                "`ctx.state` or the SQL inbox, mark that one `atomic=True`."
            )


def _check_options(options: dict[str, Any], allowed: Any) -> None:
    if unknown := sorted(set(options) - set(allowed.__annotations__)):
        raise Problem(f"takes no `{unknown[0]}`. It takes: {', '.join(allowed.__annotations__)}.")
    if options.get("retry") is not None and (problem := retry.problem_with(options["retry"])):
        raise Problem(f"has a `retry` that cannot work: {problem}")
    if options.get("limit") is not None and (problem := limits.problem_with(options["limit"])):
        raise Problem(f"has a `limit` that cannot work: {problem}")


def _read_param(handler: Handler, name: str, wanted: Wanted, has_default: bool) -> None:
    if wanted.types == (Context,):
        handler.context_param = name
    elif wanted.types and all(is_message(cls, Event) for cls in wanted.types):
        if handler.original_param or not handler.takes_commands:
            raise Problem(
                f"cannot be given `{name}`. Only a compensation takes a second message: its original's answer."
            )
        handler.original_param, handler.needs_original = name, not wanted.optional
        handler.originals = {spec_of(cls).type: cls for cls in wanted.types}
    elif wanted.types == (UNSAID,):
        if not has_default:
            raise Problem(f"cannot be given `{name}`, because it has no type. Annotate it, for example as `Context`.")
    else:
        handler.wants[name] = Wanted(wanted.types, wanted.optional or has_default, None)
        if has_default:
            handler.defaults.add(name)


def _read_returns(handler: Handler, annotation: Any) -> None:
    wanted = Wanted.of(annotation)
    parts = [Wanted((part,), False, None) for part in wanted.types]
    said = tuple(cls for part in parts for cls in (part.element() or part).types if is_message(cls))
    if not handler.takes_commands:
        handler.returns = said
        return
    handler.returns = tuple(dict.fromkeys(answer for command in handler.takes for answer in spec_of(command).answers))
    if undeclared := [cls for cls in said if not issubclass(cls, handler.returns)]:
        command = handler.takes[0].__name__
        raise Problem(f"returns {undeclared[0].__name__}, which {command} does not declare. Add it to `Command[...]`.")


def _check_taken(participant: Participant, handler: Handler, cls: type[Message]) -> None:
    spec = spec_of(cls)
    if spec.is_command and spec.service != participant.name:
        raise Problem(
            f'handles "{spec.type}", which goes to "{spec.service}". Begin that type with "{participant.name}.".'
        )
    if spec.service == BUILT_IN and not handler.senders:
        raise Problem(f'takes {cls.__name__}, which every service sends. Say whose: `on(of="checkout")`.')
    if handler.key is not None and handler.key not in cls.model_fields:
        raise Problem(f'has `key="{handler.key}"`, which is not a field of {cls.__name__}. Name one.')
