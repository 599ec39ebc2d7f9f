"""A handler as it is called: its function, and where each of its arguments comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sagabus.participant.limiter import Limiter
from sagabus.participant.limits import Limit
from sagabus.plan.retry import Retry
from sagabus.plan.signatures import Wanted
from sagabus.wire.messages import Event, Message, spec_of


@dataclass(eq=False)
class Handler:
    function: Callable[..., Any]
    name: str
    task_name: str
    takes_commands: bool
    takes: tuple[type[Message], ...]
    is_async: bool
    needs_thread: bool
    """All of its work is done in one. A plain decorator over an `async def` has one only for a moment."""
    atomic: bool
    retry: Retry
    middleware: Sequence[Callable[..., Any]]
    key: str | None
    senders: Sequence[str]

    message_param: str
    context_param: str = ""
    original_param: str = ""
    originals: dict[str, type[Event]] = field(default_factory=dict)
    needs_original: bool = False
    wants: dict[str, Wanted] = field(default_factory=dict)
    inbox_params: dict[str, Wanted] = field(default_factory=dict)
    """Those that are given the inbox's transaction."""
    defaults: set[str] = field(default_factory=set)
    resources: dict[str, Any] = field(default_factory=dict)
    """What it wants, once the lifespans have begun."""
    returns: tuple[type[Message], ...] = ()
    middleware_resources: list[dict[str, Any]] = field(default_factory=list)
    limit: Limit | None = None
    limiter: Limiter | None = None
    """While the participant runs."""

    def answer_types(self) -> list[str]:
        return [spec_of(cls).type for cls in self.returns]
