"""Stubs are real handlers of a real participant, so order, duplicates and compensation behave as in production."""

import copy
import functools
import inspect
import operator
from annotationlib import Format
from collections.abc import Iterable, Mapping
from typing import Any

from sagabus.app import Definition
from sagabus.participant import Context, Participant
from sagabus.plan.signatures import Wanted, signature
from sagabus.wire.messages import Command, spec_of


def with_stubs(definitions: Iterable[Definition], stubs: Mapping[type[Command[Any]], list[Any]]) -> list[Definition]:
    """The definitions, with each stubbed command's handler replaced or added. The originals are not changed."""
    result = list(definitions)
    for cls, answers in stubs.items():
        name = spec_of(cls).service
        found = next((each for each in result if isinstance(each, Participant) and each.name == name), None)
        participant = copy.copy(found) if found else Participant(name)
        replaced = [options for function, _, options in participant.declared if cls in _takes(function)]
        participant.declared = [
            (kept, commands, options)
            for function, commands, options in participant.declared
            if (kept := _without(function, cls))
        ]
        participant.handle(_handler(cls, answers), atomic=any(options.get("atomic") for options in replaced))
        result = [each for each in result if each is not found] + [participant]
    return result


def _takes(function: Any) -> tuple[Any, ...]:
    first = next(iter(signature(function).parameters.values()), None)
    return Wanted.of(first.annotation).types if first else ()


def _without(function: Any, cls: type) -> Any:
    """A handler of a union stays for its other members."""
    takes = _takes(function)
    if cls not in takes or len(takes) == 1:
        return None if cls in takes else function
    first, *rest = signature(function).parameters.values()
    narrowed: Any = functools.partial(function)
    others = functools.reduce(operator.or_, (each for each in takes if each is not cls))
    narrowed.__signature__ = inspect.Signature([first.replace(annotation=others), *rest])
    return narrowed


def _handler(cls: type[Command[Any]], answers: list[Any]) -> Any:
    async def stub(command: Any, ctx: Context) -> Any:
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if isinstance(answer, Exception):
            raise answer
        if callable(answer):
            answer = answer(
                *(command, ctx)[: len(inspect.signature(answer, annotation_format=Format.STRING).parameters)]
            )
        return await answer if inspect.isawaitable(answer) else answer

    stub.__annotations__ = {"command": cls, "ctx": Context}
    return stub
