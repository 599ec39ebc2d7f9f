"""The errors that sagabus raises. Each message says where, what, and what to do."""

import signal
from collections.abc import Sequence


class SagabusError(Exception):
    """The base of every error below."""


class DefinitionError(SagabusError):
    """A message, saga or participant is declared in a way that cannot work."""

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class BadInput(SagabusError):
    """A message cannot be read, or would not survive being written."""


class TooLarge(BadInput):
    """A payload or record is over its limit."""


class Refused(SagabusError):
    """Going on would lose or repeat work. Waiting does not help: a person must apply the remedy."""


class Unavailable(SagabusError):
    """The broker or a service did not answer. What was asked may or may not have happened."""


class NotFound(SagabusError):
    """The tracker that would own this run answered that it has none."""


class Conflict(SagabusError):
    """A run with this ProcessId exists, and it began with other input."""


class HandlerError(SagabusError):
    """A called handler raised until its retries were spent, so its outcome is unknown."""


def is_interrupt(error: BaseException) -> bool:
    """Whether Ctrl-C may have raised it. Where the process handles that signal itself, users' code has."""
    return isinstance(error, KeyboardInterrupt) and signal.getsignal(signal.SIGINT) is signal.default_int_handler
