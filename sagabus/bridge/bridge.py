"""The builder that users write a bridge with."""

import contextlib
import re
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from typing import Any

from sagabus.bridge.beginnings import beginnings, record_beginnings
from sagabus.bridge.mappings import Sink, Source, read_sinks, read_source
from sagabus.bridge.processor import BridgeProcessor
from sagabus.errors import DefinitionError
from sagabus.log.meta import Meta
from sagabus.plan.durations import Duration, milliseconds
from sagabus.plan.signatures import Problem, name_of
from sagabus.wire.messages import NAME, RESERVED, spec_of
from sagabus.wire.routing import home_of
from sagabus.worker.batch import Batch
from sagabus.worker.service import Service


class Bridge(Service):
    """Stands in for an existing service: commands whose type begins with `name` come here.

    Args:
        retention: How long a written command is remembered, and its reply awaited.
    """

    own_inputs = ("commands", "forwarded")

    def __init__(self, name: str, *, retention: Duration = timedelta(days=7)) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name) or name in RESERVED:
            raise DefinitionError(
                f"Bridge {name!r} needs a name of up to 80 ASCII letters, digits, `_` and `-`, other than `saga`."
            )
        self.name = name
        self.sources: dict[str, Source] = {}
        self.sinks: dict[str, Sink] = {}
        with self._about("it"):
            self.retention = milliseconds(retention, "has a `retention` that")

    def __repr__(self) -> str:
        return f'Bridge "{self.name}"'

    def source[F: Callable[..., Any]](self, topic: str, *, from_start: bool = False) -> Callable[[F], F]:
        """Map each `Record` of the topic to a `Mapped` message, a list of them, or None.

        Records from before the source first ran are passed over, unless `from_start`. The function may be `async`, or
        block. It raises `BadInput` to make a dead letter, and `RetryLater` to be called again; so may a sink's.
        """

        def declare(function: F) -> F:
            with self._about(f"source {name_of(function)}"):
                source = read_source(function, from_start)
                if self.sources.setdefault(_checked(topic), source) is not source:
                    raise Problem(f"reads {topic}, as another does. Merge them.")
            self.foreign_reads = list(self.sources)
            self.writes = sorted({*self.writes, *(home_of(spec_of(cls), self.name) for cls in source.gives)})
            return function

        return declare

    def sink[F: Callable[..., Any]](self, topic: str, *, reference: str | None = None) -> Callable[[F], F]:
        """Write each command that the function takes to the topic, once, as the `Record` that it returns.

        `reference` names the command's field by which a reply can be known. Default: its routing key.
        """

        def declare(function: F) -> F:
            with self._about(f"sink {name_of(function)}"):
                for sink in read_sinks(function, self.name, _checked(topic), reference):
                    if self.sinks.setdefault(spec_of(sink.takes).type, sink) is not sink:
                        raise Problem(f"takes {sink.takes.__name__}, as another does. Remove one.")
            self.foreign_writes = sorted({*self.foreign_writes, topic})
            return function

        return declare

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        """Internal: entered for as long as the bridge runs."""
        self._check_answers()
        await record_beginnings(meta, [topic for topic, source in self.sources.items() if not source.from_start])
        yield

    def open(self, batch: Batch, meta: Meta) -> BridgeProcessor:
        """Internal: called by the worker for each partition that it gains."""
        return BridgeProcessor(batch, self.sources, self.sinks, self.retention, beginnings(meta))

    def _check_answers(self) -> None:
        given = {spec_of(cls).type for source in self.sources.values() for cls in source.gives}
        if unanswered := [name for name, sink in self.sinks.items() if sink.answers and given.isdisjoint(sink.answers)]:
            raise DefinitionError(
                f"{self!r}: no source returns an answer to {', '.join(unanswered)}. Add one for the existing service's "
                "replies, or declare the command without answers."
            )

    @contextlib.contextmanager
    def _about(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Problem, ValueError) as problem:
            raise DefinitionError(f"{self!r}: {what} {problem}") from None


def _checked(topic: str) -> str:
    if not isinstance(topic, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise Problem(f"names the topic {topic!r}. Give a name of ASCII letters, digits, `.`, `_` and `-`.")
    return topic
