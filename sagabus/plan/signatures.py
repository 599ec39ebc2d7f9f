"""Reading the annotations of users' functions."""

import functools
import inspect
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from sagabus.plan.declaration import Function
from sagabus.plan.nodes import From
from sagabus.wire.messages import Command, is_message, members

UNSAID = inspect.Parameter.empty


class Problem(Exception):
    """What is wrong and what to do. Whoever catches it says where."""


@dataclass(frozen=True)
class Wanted:
    """A parameter's annotation, taken apart."""

    types: tuple[Any, ...]
    optional: bool
    step: str | None

    @classmethod
    def of(cls, annotation: Any) -> Wanted:
        types, step, parts = [], None, list(members(annotation))
        for part in parts:
            if get_origin(part) is Annotated:
                inner, *notes = get_args(part)
                step = next((note.step for note in notes if isinstance(note, From)), step)
                parts.extend(members(inner))
            else:
                types.append(part)
        return cls(tuple(t for t in types if t is not NoneType), NoneType in types, getattr(step, "name", step))

    def accepts(self, given: Any) -> bool:
        return any(given == wanted or _is_subclass(given, wanted) for wanted in self.types)

    def element(self) -> Wanted | None:
        """For `list[X]`, X."""
        if len(self.types) != 1 or get_origin(self.types[0]) is not list:
            return None
        inner = Wanted.of(get_args(self.types[0])[0])
        return Wanted(inner.types, False, self.step or inner.step)

    def __str__(self) -> str:
        return " | ".join(map(name_of, self.types))


@dataclass(frozen=True)
class Sends:
    commands: tuple[type[Command[Any]], ...]
    many: bool
    optional: bool


def name_of(thing: Any) -> str:
    if get_origin(thing):
        return f"{get_origin(thing).__name__}[{', '.join(map(name_of, get_args(thing)))}]"
    return getattr(getattr(thing, "func", thing), "__name__", repr(thing))


def signature(function: Function) -> inspect.Signature:
    if not callable(function):
        raise Problem(f"was given {function!r} where a function belongs. Pass the function itself, without calling it.")
    try:
        found = inspect.signature(function, eval_str=True)
    except (NameError, TypeError, ValueError, AttributeError) as error:
        raise Problem(
            f"has a function, {name_of(function)}, whose annotations cannot be read: {error}. "
            "Import each name at the top of its module, outside `if TYPE_CHECKING`."
        ) from None
    # What `partial` has bound is given already, though the signature shows it as a default.
    inner = inspect.unwrap(function, stop=lambda each: isinstance(each, functools.partial))
    bound = inner.keywords if isinstance(inner, functools.partial) else {}
    found = found.replace(parameters=[param for param in found.parameters.values() if param.name not in bound])
    for param in found.parameters.values():
        if param.kind not in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
            remedy = "Use plain parameters, each with a type."
            if param.kind is not param.POSITIONAL_ONLY:
                remedy += " If it is a decorator's wrapper, put `@functools.wraps(function)` on it."
            raise Problem(f"cannot supply `{param}` to {name_of(function)}. {remedy}")
    return found


def sends(function: Function) -> Sends:
    """The commands that a function says it returns."""
    returns = signature(function).return_annotation
    wanted, many = Wanted.of(returns), False
    commands: list[Any] = []
    for part in wanted.types:
        element = Wanted((part,), False, None).element()
        many = many or element is not None
        commands.extend(element.types if element else [part])
    if returns is UNSAID or not all(is_message(command, Command) for command in commands):
        raise Problem(
            f"needs {name_of(function)} to declare the command that it returns, such as `-> ChargeCard`. "
            "For a function with side effects of its own, use `local`."
        )
    return Sends(tuple(dict.fromkeys(commands)), many, wanted.optional)


def _is_subclass(given: Any, wanted: Any) -> bool:
    try:
        return wanted is not object and issubclass(given, wanted)
    except TypeError:  # a generic alias, or Any
        return False
