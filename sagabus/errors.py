"""The errors that sagabus raises. Each message says where, what, and what to do."""

import signal
from collections.abc import Sequence


class SagabusError(Exception):
    """The base class of every error that sagabus raises."""


class DefinitionError(SagabusError):
    """A message, saga or participant is declared in a way that cannot work. `problems` lists each reason."""

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class BadInput(SagabusError):
    """A message cannot be read, or would not survive being written."""


class TooLarge(BadInput):
    """A payload or record is over its limit."""


class Refused(SagabusError):
    """A repair does not apply, Kafka denied access, or going on would lose or repeat work. Waiting does not help."""


class Unavailable(SagabusError):
    """The broker or a service did not answer. The request may or may not have taken effect."""


class NotFound(SagabusError):
    """The saga's tracker answered that it has no such run."""


class Conflict(SagabusError):
    """A run with this ProcessId exists, and it began with other input."""


class HandlerError(SagabusError):
    """The handler of a `Client.call` raised until its retries ran out, so the outcome is unknown."""


class Forgotten(SagabusError):
    """A sealed value or blob cannot be opened, because its subject was forgotten. Nothing will open it again."""


class Inaccessible(SagabusError):
    """A vault or a blob store cannot do what was asked until somebody mends the cause. It rolls no run back."""


class Unreachable(Inaccessible, Unavailable):
    """A vault's database or a blob store did not answer, or denied access."""


def is_interrupt(error: BaseException) -> bool:
    """Whether Ctrl-C may have raised it. Where the process handles that signal itself, users' code has."""
    return isinstance(error, KeyboardInterrupt) and signal.getsignal(signal.SIGINT) is signal.default_int_handler
