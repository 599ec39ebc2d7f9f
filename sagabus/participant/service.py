"""A participant as a service: its handlers checked, its topics, and its resources."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import Any

from pydantic import BaseModel

from sagabus.errors import DefinitionError
from sagabus.format1.keys import old_spellings
from sagabus.log.meta import Meta
from sagabus.log.topics import Topics
from sagabus.participant.answering import Answering
from sagabus.participant.declarations import Middleware, check_original, read_handler
from sagabus.participant.deploys import register_state
from sagabus.participant.handler import Handler
from sagabus.participant.jobs import STATE
from sagabus.participant.limiter import Limiter
from sagabus.participant.limits import Limit
from sagabus.participant.participant import Participant
from sagabus.participant.processor import ParticipantProcessor
from sagabus.participant.quarantine import Quarantine, of_this_process
from sagabus.participant.resources import for_middleware, supplied
from sagabus.participant.runtime import Routes, Runtime
from sagabus.participant.shares import Sharing
from sagabus.plan import retry
from sagabus.plan.deferred import wraps_async
from sagabus.plan.durations import milliseconds
from sagabus.plan.signatures import Problem, name_of
from sagabus.tally import Series
from sagabus.wire.codec import decode
from sagabus.wire.headers import check_policy
from sagabus.wire.messages import BUILT_IN, Message, check_survives, is_service_name, spec_of
from sagabus.wire.routing import home_of
from sagabus.worker.batch import Batch
from sagabus.worker.rows import unpack
from sagabus.worker.service import Service
from sagabus.worker.virtual_time import on_virtual_time

THREADS = 64


class ParticipantService(Service):
    def __init__(self, participant: Participant, middleware: Sequence[Middleware] = ()) -> None:
        """Raises `DefinitionError` with every problem found."""
        self.name, self.state, self.inbox, self.retention = participant.name, participant.state, participant.inbox, 0
        self.threads = THREADS
        """For `def` handlers, over all partitions; and as many again for plain blocks."""
        self.handlers: list[Handler] = []
        self.routes: Routes = {}
        self._participant = participant
        self._problems: list[str] = []
        with self._about("it"):
            self._check_settings()
        for function, commands, options in participant.declared:
            with self._about(f"handler {name_of(function)}"):
                self._add(read_handler(participant, function, commands, options, middleware))
        for handler in self.handlers:
            with self._about(f"handler {handler.name}"):
                check_original(handler, self.handlers)
                if not participant.lifespans:
                    self._supply(handler, [])
        self._raise_problems()
        self.reads = sorted({address for address, _ in self.routes})
        self.writes = sorted({home_of(spec_of(cls), self.name) for handler in self.handlers for cls in handler.returns})
        self.limits: dict[Limit, list[Handler]] = {}
        for handler in self.handlers:
            if handler.limit:
                self.limits.setdefault(handler.limit, []).append(handler)
        self.writes += [(self.name, "limits")] if self.limits else []
        self._sharings: list[Sharing] = []

    @contextlib.asynccontextmanager
    async def running(self, meta: Meta) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            if self.state:
                await register_state(self.name, self.state, meta)
            spellings = await old_spellings(meta, self.name, self._key_fields(), self._holds_state)
            if self.inbox:
                await stack.enter_async_context(self.inbox.running(self.name, self.retention))
            resources: dict[object, list[Any]] = {}
            for lifespan in self._participant.lifespans:
                yielded = await self._enter(stack, lifespan)
                resources[lifespan] = list(yielded) if type(yielded) is tuple else [yielded]
            for handler in self.handlers:
                lifespans = self._participant.lifespans_of.get(handler.function, self._participant.lifespans)
                with self._about(f"handler {handler.name}"):
                    self._supply(handler, [each for lifespan in lifespans for each in resources[lifespan]])
            self._raise_problems()
            for limit, handlers in self.limits.items():
                await stack.enter_async_context(self._limiting(limit, handlers, meta.topics))
            threads, block_threads = (
                ThreadPoolExecutor(self.threads, name) for name in (self.name, f"{self.name}-block")
            )
            stack.callback(threads.shutdown, wait=False)
            stack.callback(block_threads.shutdown, wait=False)
            loop, given = asyncio.get_running_loop(), self._participant
            self.runtime = Runtime(
                *(self.name, self.routes, self.state, bool(self.inbox), self.retention),
                *(given.propagate, given.concurrency, spellings, of_this_process.get() or Quarantine()),
                *(threads, block_threads, asyncio.Semaphore(self.threads), (loop, on_virtual_time())),
            )
            yield

    def open(self, batch: Batch, meta: Meta) -> ParticipantProcessor:
        return ParticipantProcessor(self.runtime, batch, Answering(self.runtime, self.inbox, batch))

    def troubles(self) -> list[str]:
        return [f"{self.name}: {each.trouble}" for each in self._sharings if each.trouble]

    def counters(self) -> Iterator[Series]:
        for _, type_name in self.routes:
            yield from (
                ("messages_handled", self.name, type_name, outcome) for outcome in ("success", "failure", "error")
            )

    @contextlib.asynccontextmanager
    async def _limiting(self, limit: Limit, handlers: list[Handler], topics: Topics) -> AsyncIterator[None]:
        limiter = Limiter(limit)
        for handler in handlers:
            handler.limiter = limiter
        types = frozenset(spec_of(cls).type for handler in handlers for cls in handler.takes)
        self._sharings.append(sharing := Sharing(limiter, topics.log, topics.name(self.name, "limits"), types))
        task = asyncio.create_task(sharing.run())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
        await sharing.leave()

    async def _enter(self, stack: contextlib.AsyncExitStack, lifespan: Callable[[], Any]) -> Any:
        """By what the call returns, since a decorator hides what kind of function it is."""
        made = lifespan()
        while inspect.isawaitable(made) and not isinstance(made, contextlib.AbstractAsyncContextManager):
            made = await made
        if inspect.isasyncgen(generator := made):
            made = contextlib.asynccontextmanager(lambda: generator)()
        if not isinstance(made, contextlib.AbstractAsyncContextManager):
            raise DefinitionError(
                f"{self._participant!r}: lifespan {name_of(lifespan)} must be an `async def` that yields its resource."
            )
        return await stack.enter_async_context(made)

    def _key_fields(self) -> list[tuple[type[Message], str]]:
        return [(cls, key) for handler, cls in self.routes.values() if (key := handler.key or spec_of(cls).key)]

    def _holds_state(self, key: bytes, value: bytes) -> bool:
        if self.state is None or not key.startswith(STATE.encode()):
            return False
        return decode(self.state, unpack(value).encode()) != self.state()

    def _check_settings(self) -> None:
        participant, problems = self._participant, []
        if not is_service_name(self.name):
            problems.append(
                "needs a name of up to 80 ASCII letters, digits, `_` and `-`, other than `saga` and `sagabus`."
            )
        if not participant.declared:
            problems.append("has no handlers. Add one with `handle` or `on`.")
        if not isinstance(participant.concurrency, int) or participant.concurrency < 1:
            problems.append(f"has `concurrency={participant.concurrency!r}`. Give a whole number of at least 1.")
        if participant.retry is not None and (problem := retry.problem_with(participant.retry)):
            problems.append(f"has a `retry` that cannot work: {problem}")
        if self.state is not None:
            is_model = isinstance(self.state, type) and issubclass(self.state, BaseModel)
            if not is_model or any(field.is_required() for field in self.state.model_fields.values()):
                problems.append("needs as its `state` a pydantic model with a default for every field, for new keys.")
            else:
                check_survives(self.state)
        if problems:
            raise Problem(*problems)
        check_policy(participant.propagate, repr(participant))
        self.retention = milliseconds(participant.retention, "has a `retention` that")

    def _add(self, handler: Handler) -> None:
        self.handlers.append(handler)
        if plain := [name_of(each) for each in handler.middleware if not wraps_async(each)]:
            raise Problem(f"has middleware, {plain[0]}, that is not `async (message, ctx, call_next)`. Make it so.")
        for cls in handler.takes:
            spec = spec_of(cls)
            for sender in handler.senders if spec.service == BUILT_IN else [self.name]:
                other, _ = self.routes.setdefault((home_of(spec, sender), spec.type), (handler, cls))
                if other is not handler:
                    raise Problem(f"takes {cls.__name__}, as {other.name} does. Merge them, or use two participants.")

    def _supply(self, handler: Handler, resources: list[Any]) -> None:
        handler.resources = supplied(handler.wants, handler.defaults, resources)
        handler.middleware_resources = [for_middleware(each, resources) for each in handler.middleware]

    @contextlib.contextmanager
    def _about(self, what: str) -> Iterator[None]:
        try:
            yield
        except (Problem, ValueError) as problem:
            self._problems += [f"{self._participant!r}: {what} {each}" for each in problem.args]
        except DefinitionError as error:
            self._problems += error.problems

    def _raise_problems(self) -> None:
        if problems := self._problems:
            self._problems = []
            raise DefinitionError(problems)


def shared_limits(services: Sequence[ParticipantService]) -> Iterator[str]:
    for one, other in combinations(services, 2):
        if one.limits.keys() & other.limits.keys():
            yield (
                f'Participants "{one.name}" and "{other.name}" are given the same `Limit`, but a limit holds in one '
                "participant. Move those handlers into one, or give each a `Limit` with its part."
            )
