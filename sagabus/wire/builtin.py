"""The messages that sagabus itself sends."""

import builtins
from collections.abc import Collection
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sagabus.errors import Inaccessible
from sagabus.wire.classes import find_class
from sagabus.wire.codec import decode, decode_value
from sagabus.wire.messages import Command, Event, Failure, Message

REASON_LIMIT = 1000
LONGEST_PUT_OFF = 31 * 86_400_000
LATER = "sagabus.later"

CauseKind = Literal["failure", "error", "timeout", "deadline", "cancelled"]


class Payload(BaseModel):
    """A message or value as the JSON text that was written, so that no digit changes on its way to a reader."""

    __slots__ = ("__declared__",)

    model_config = ConfigDict(frozen=True)

    type: str = ""
    text: str

    def read[T](self, annotation: builtins.type[T] | None = None) -> T | Any:
        """Parse the text as `annotation`. Default: as its message class if that is imported, else as plain data."""
        body = self.text.encode()
        if annotation is None and self.type and (cls := find_class(self.type, body, getattr(self, "__declared__", ()))):
            return decode(cls, body)
        return decode_value(annotation or Any, body)


def declare(classes: Collection[type[Message]], *payloads: Payload | None) -> None:
    """Say which classes the reader's definitions name. They come before any other class of the same wire type."""
    for payload in payloads:
        if payload is not None:
            object.__setattr__(payload, "__declared__", classes)


class Cause(BaseModel):
    """The first thing that went wrong in a run."""

    model_config = ConfigDict(frozen=True)

    kind: CauseKind
    step: str = ""
    message: str = ""
    payload: Payload | None = None

    @property
    def failure(self) -> Any:
        """The failure or error event, typed if its class is imported."""
        return self.payload.read() if self.payload else None


class Lifecycle(Event):
    saga: str
    version: str


class Started(Lifecycle, type="sagabus.started"):
    """The event that a saga publishes when a run begins."""


class Stuck(Lifecycle, type="sagabus.stuck"):
    """The event that a saga publishes when a run becomes stuck."""

    step: str
    reason: str


class Completed(Lifecycle, type="sagabus.completed"):
    """The event that a saga publishes when a run has completed."""

    result: Payload | None = None


class Compensated(Lifecycle, type="sagabus.compensated"):
    """The event that a saga publishes when a run has been rolled back."""

    cause: Cause


class Partial(Lifecycle, type="sagabus.partial"):
    """The event that a "compensate-failed" saga publishes when a run has ended with some steps failed."""

    cause: Cause


class Done(Event, type="sagabus.done"):
    """The success of a command that declares no answer for it."""


class Failed(Failure, type="sagabus.failed"):
    """A failure with no class of its own: `raise Fail(...)`, a child that rolled back, or an operator's verdict."""

    reason: str = ""
    kinds: list[str] = []
    answers: list[str] = []
    """As in `Errored`."""


class Errored(Event, type="sagabus.error"):
    """The event that says that a handler raised or could not be started, so the outcome is unknown."""

    message: str = ""
    kinds: list[str] = []
    """The names of the exception's class and its bases."""
    answers: list[str] = []
    """The event types that the handler might have returned."""


class Later(Event, type=LATER):
    """A handler has put a saga's command off. The tracker sends it again after that long, and spends no retry."""

    milliseconds: int = Field(ge=0, le=LONGEST_PUT_OFF)
    may_have_acted: bool = False


class Cancel(Command[Done | Failed], type="sagabus.cancel"):
    """A parent's compensation of its child run."""


class Release(Command, type="sagabus.release"):
    """A parent has ended, and will not compensate this child any more."""


class Fail(Exception):
    """Raise it in a handler or a local step to fail the step. Like a `Failure`, it promises that nothing changed.

    The saga receives it as the event `Failed`.
    """


ANSWERS: dict[str, type[Event]] = {"sagabus.done": Done, "sagabus.failed": Failed, "sagabus.error": Errored}

NO_HANDLER = "sagabus.no-handler"
"""As an error's only kind: nothing ran, because the service does not know the command."""

INACCESSIBLE = "sagabus.inaccessible"
"""Among an error's kinds: the fault is in a vault or a blob store, so the run waits for it to be mended."""

EXPIRED = "It had expired before it could start."
"""As an error's message: nothing ran, because the command's timeout had passed."""

STANDS_IN = ("sagabus.failed", "sagabus.error")
"""The types that a handler's exception takes, in place of any of its `answers`."""


def kinds_of(error: BaseException) -> list[str]:
    """A group, as from a TaskGroup, is also of each kind that all its exceptions are."""
    kinds = [cls.__name__ for cls in type(error).__mro__[:-2]] + [INACCESSIBLE] * isinstance(error, Inaccessible)
    first, *others = map(kinds_of, error.exceptions) if isinstance(error, BaseExceptionGroup) else [[]]
    return kinds + [kind for kind in first if kind not in kinds and all(kind in each for each in others)]


def describe(error: BaseException) -> str:
    said = f"{type(error).__name__}: {text_of(error)}".removesuffix(": ")
    if isinstance(error, BaseExceptionGroup):
        said += f": {'; '.join(map(describe, error.exceptions[:10]))}"
    return clip(said)


def text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "(its `__str__` raised)"


def clip(text: str) -> str:
    """Short enough for a header or a timeline, and valid UTF-8 whatever an exception put in it."""
    short = text if len(text) <= REASON_LIMIT else text[: REASON_LIMIT - 1] + "…"
    return short.encode(errors="replace").decode()
