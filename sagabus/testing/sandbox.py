"""Real sagas and participants on the in-memory log, with virtual time and no broker."""

import asyncio
import atexit
import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

from sagabus.app import App, Definition
from sagabus.bridge import Record
from sagabus.client import BlockingClient, Client, Run
from sagabus.errors import BadInput, Refused
from sagabus.log.memory import MemoryCluster, MemoryLog
from sagabus.participant import Middleware
from sagabus.plan.durations import Duration, milliseconds
from sagabus.plan.events import events_of
from sagabus.plan.nodes import Plan
from sagabus.plan.saga import Saga
from sagabus.settings import Settings
from sagabus.testing.clients import BlockingSandboxClient, SandboxClient
from sagabus.testing.dialogue import Sent
from sagabus.testing.loop import VirtualLoop
from sagabus.testing.records import committed, create_foreign, written
from sagabus.testing.stubs import with_stubs
from sagabus.wire import headers as h
from sagabus.wire.codec import decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import Command, Event, Message, members, spec_of
from sagabus.wire.requests import Outcome, RunStatus
from sagabus.wire.routing import key_hash
from sagabus.worker.store import MemoryStores

Raw = bytes | str | None

_PATIENCE = timedelta(days=90)


class Sandbox:
    """Runs real sagas and participants on an in-memory log and a virtual clock, for tests.

    Each method returns once everything has happened that can happen without time passing.
    """

    EPOCH = 1_800_000_000
    """The time at which the virtual clock begins, in seconds since 1970."""

    def __init__(self, *definitions: Definition, middleware: Sequence[Middleware] = (), partitions: int = 1) -> None:
        self._definitions, self._middleware = definitions, middleware
        self._stubs: dict[type[Command[Any]], list[Any]] = {}
        self._expected: set[str] = set()
        self._settings = Settings.model_construct(partitions=partitions)
        self._stores = MemoryStores()
        self._serving: tuple[App, asyncio.Task[None]] | None = None
        self._loop = VirtualLoop()
        self.cluster = MemoryCluster(self.EPOCH, self._loop)
        self._turn = threading.RLock()
        self.client: Client = SandboxClient(self._settings, MemoryLog(self.cluster), self)
        """A real client. Await its calls on any event loop, or run them with `wait`."""
        self.blocking_client: BlockingClient = BlockingSandboxClient(self.client, self)
        """The same, for code that takes a `BlockingClient`."""
        atexit.register(self.close)
        try:
            self.deploy(*definitions)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop everything that the sandbox runs. The fixture and `with` do this for you."""
        atexit.unregister(self.close)
        if not self._loop.is_closed():
            self._loop.shut_down()

    @property
    def now(self) -> float:
        """Seconds of virtual time since the sandbox began."""
        return self._loop.time()

    def advance(self, duration: Duration = 0) -> None:
        """Let virtual time pass, and fire the timers that come due."""
        self._run(milliseconds(duration, "The duration", zero=True) / 1000)

    def wait[T](self, call: Awaitable[T], within: Duration = _PATIENCE) -> T:
        """Await a call of `client` or of a run, letting virtual time pass until it returns."""
        with self._driving():
            task = asyncio.ensure_future(call, loop=self._loop)
            self._run(milliseconds(within, "`within`", zero=True) / 1000, task.done)
            if not task.done():
                task.cancel()
                raise TimeoutError(f"The call had not returned after {within} of virtual time.")
            return task.result()

    def is_inside(self) -> bool:
        """Internal: whether the caller runs on the sandbox's event loop."""
        return asyncio._get_running_loop() is self._loop

    def start(self, message: Message, process_id: str | None = None, **options: Any) -> Run:
        """Start a run, as `Client.start` does."""
        return self.wait(self.client.start(message, process_id, **options))

    def publish(self, message: Message, process_id: str | None = None, **options: Any) -> None:
        """Publish an event or a command, as `Client.publish` does."""
        self.wait(self.client.publish(message, process_id, **options))

    def signal(self, run: Run, event: Event, **options: Any) -> None:
        """Give the run an event, as `Client.signal` does."""
        self.wait(self.client.signal(run.saga, run.process_id, event, **options))

    def status(self, run: Run) -> RunStatus:
        """The run's present status and timeline."""
        return self.wait(run.status())

    def result(self, run: Run, within: Duration = _PATIENCE) -> Outcome:
        """Let time pass until the run ends. Raises `AssertionError`, saying why, if it is stuck or still waiting."""
        task, stride = self._loop.create_task(run.result()), 1.0
        end = self.now + milliseconds(within, "`within`", zero=True) / 1000
        self._run(0)
        while not task.done():
            self._run(min(stride, end - self.now), task.done)
            stride *= 4
            if not task.done() and ((status := self.status(run)).stuck or self.now >= end):
                if status.ended and not status.stuck:
                    return self.wait(task)
                task.cancel()
                raise AssertionError(f"{run} is {status.status} at {', '.join(status.steps)}. {status.stuck}".strip())
        return task.result()

    def stub(self, command: type[Command[Any]], *answers: Any) -> None:
        """Handle this command with these answers in turn, and repeat the last one from then on.

        Each is an event, None, an exception to raise, or a function of `(command)` or `(command, ctx)`.
        """
        self._stubs[command] = list(answers) or [None]
        self.deploy(*self._definitions)

    def expect[M: Message](self, command: type[M], within: Duration = 0) -> Sent[M]:
        """The oldest command of this class that has not been expected yet, to be answered by the test."""

        def unexpected() -> list[Envelope]:
            return [each for each in committed(self.cluster, "commands") if each.origin() not in self._expected]

        def found() -> Envelope | None:
            return next((each for each in unexpected() if each.type == spec_of(command).type), None)

        self._run(milliseconds(within, "`within`", zero=True) / 1000, lambda: found() is not None)
        if (envelope := found()) is None:
            others = ", ".join(each.type for each in unexpected() if h.ATTEMPT in each.headers) or "none"
            raise AssertionError(f"No {command.__name__} has been sent. Other commands not yet expected: {others}.")
        self._expected.add(envelope.origin())
        return Sent(self, envelope, decode(command, envelope.payload()))

    def sent(self, messages: Any) -> list[Sent[Any]]:
        """Every command or event of this class or union so far, oldest first, with retries and re-sends."""
        classes = {spec_of(cls).type: cls for cls in members(messages)}
        envelopes = committed(self.cluster, "commands", "events")
        return [
            Sent(self, each, decode(classes[each.type], each.payload())) for each in envelopes if each.type in classes
        ]

    def dead_letters(self) -> list[Envelope]:
        """Every dead letter so far. Each has its `reason`, `key`, `value` and `headers`."""
        return committed(self.cluster, "dead")

    def write(
        self, topic: str, key: Raw, value: Raw, headers: Iterable[tuple[str, Raw]] | Mapping[str, Raw] = ()
    ) -> None:
        """Write a raw record, as a client in another language would. Text is written as UTF-8."""
        self._require(topic)
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        record = _bytes(key, "key"), _bytes(value, "value"), [(name, _bytes(each, name)) for name, each in pairs]

        async def write() -> None:
            partition = key_hash(record[0] or b"") % self.cluster.topics[topic].partitions
            await (await MemoryLog(self.cluster).writer()).write({(topic, partition): [record]})

        self.wait(write())

    def read(self, topic: str) -> list[Record]:
        """Every record of a topic so far, oldest first, such as those that a bridge's sink has written."""
        self._require(topic)
        return [Record(each.value, each.key, each.headers) for each in written(self.cluster, [topic])]

    def deploy(self, *definitions: Definition) -> None:
        """Stop the running services cleanly, and run these instead on the same topics. With none, nothing runs."""
        stubbed = with_stubs(definitions, self._stubs)
        log = MemoryLog(self.cluster)
        app = (
            App(*stubbed, settings=self._settings, middleware=self._middleware, log=log, stores=self._stores)
            if stubbed
            else None
        )
        if self._serving:
            (old, task), self._serving = self._serving, None
            old.stop()
            self.wait(task)
        self.wait(create_foreign(log, app.services if app else [], self._settings.partitions or 1))
        self._definitions = definitions
        self._declare([each.plan() for each in definitions if isinstance(each, Saga)])
        self._serving = (app, self._loop.create_task(app.run())) if app else None
        self._run(0)

    def crash(self) -> None:
        """Lose everything that is not committed, running handlers and state stores included, and start again."""
        if self._serving:
            (_, task), self._serving = self._serving, None
            task.cancel()
            self._run(0)
        self._stores = MemoryStores()
        self.deploy(*self._definitions)

    def _require(self, topic: str) -> None:
        if topic not in self.cluster.topics:
            raise BadInput(f"There is no topic {topic!r}. There are: {', '.join(sorted(self.cluster.topics))}.")

    def _declare(self, plans: list[Plan]) -> None:
        """Where two versions of a saga have a class each for one type, the newer one's is meant."""
        for name in {plan.name for plan in plans}:
            versions = sorted((plan for plan in plans if plan.name == name), key=lambda plan: plan.number)
            classes: set[type[Message]] = set()
            for newer in map(events_of, versions):
                replaced = {spec_of(cls).type for cls in newer}
                classes = newer | {cls for cls in classes if spec_of(cls).type not in replaced}
            self.client.connection.declared[name] = classes

    def _run(self, seconds: float, finished: Callable[[], bool] = bool) -> None:
        with self._driving():
            serving = self._serving and self._serving[1]
            self._loop.run_for(seconds, lambda: finished() or bool(serving and serving.done()))
            if serving and serving.done():
                self._serving = None
                serving.result()

    @contextlib.contextmanager
    def _driving(self) -> Iterator[None]:
        """One thread at a time, since a web server under test has several."""
        if self._loop.runs_in_this_thread():
            raise Refused("A handler cannot wait for the sandbox that runs it. Use `ctx.send` or `ctx.emit`.")
        with self._turn:
            if self._loop.is_closed():
                raise Refused("This sandbox is closed. Close the application that uses its client first.")
            yield


def _bytes(raw: Raw, name: str) -> Any:
    if not isinstance(raw, Raw):
        raise BadInput(f"A record's {name} is bytes, text or None, not {type(raw).__name__}. Encode it first.")
    return raw.encode() if isinstance(raw, str) else raw
