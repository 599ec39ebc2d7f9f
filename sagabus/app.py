"""Running sagas and participants in one process."""

import asyncio
import contextlib
import contextvars
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from sagabus import tracing
from sagabus.claims.locks import LockService
from sagabus.errors import DefinitionError
from sagabus.log.base import Log
from sagabus.log.memory import MemoryLog
from sagabus.log.topics import Topics
from sagabus.participant import Middleware, Participant
from sagabus.participant.quarantine import Quarantine, of_this_process
from sagabus.participant.service import THREADS, ParticipantService, shared_limits
from sagabus.plan.locks import deadlocks
from sagabus.plan.nodes import Plan
from sagabus.plan.saga import Saga
from sagabus.settings import Settings
from sagabus.telemetry.metrics import Metrics
from sagabus.telemetry.watchdog import Watchdog
from sagabus.tracker import Tracker
from sagabus.tracker.processor import Observer
from sagabus.worker.service import Service
from sagabus.worker.store import Stores
from sagabus.worker.worker import Worker
from sagabus.worker.writers import Writers

Definition = Saga | Participant | Service

_RECHECK_EVERY = 15
# Each thread may hold a connection, and PostgreSQL allows 100 in all by default.
_THREADS_WITH_DJANGO = 10


def build_services(
    definitions: Iterable[Definition], middleware: Sequence[Middleware] = (), trace: Observer | None = None
) -> list[Service]:
    """Raises `DefinitionError` with every problem of every definition."""
    if _has_django():
        from sagabus.django import calls

        middleware = [calls.middleware(), *middleware]
    services: list[Service] = []
    problems: list[str] = []
    plans: dict[str, list[Plan]] = defaultdict(list)
    for definition in dict.fromkeys(definitions):
        with _collecting(problems):
            if isinstance(definition, Saga):
                plans[definition.name].append(definition.plan())
            else:
                services.append(
                    ParticipantService(definition, middleware) if isinstance(definition, Participant) else definition
                )
    for versions in filter(None, plans.values()):
        with _collecting(problems):
            services.append(Tracker(versions, trace, middleware))
    locks = sorted({lock for service in services if isinstance(service, Tracker) for lock in service.locks})
    services += map(LockService, locks)
    problems += [
        *deadlocks([plan for versions in plans.values() for plan in versions]),
        *shared_limits(participants_in(services)),
    ]
    names = [service.name for service in {*services, *participants_in(services)}]
    problems += [
        f'Two services are named "{name}", and would share topics. Rename one.'
        for name in sorted(set(names))
        if names.count(name) > 1
    ]
    if not services and not problems:
        problems.append(
            "There is no saga and no participant to run. Give at least one `Saga(...)` or `Participant(...)`."
        )
    if problems:
        raise DefinitionError(problems)
    return services


def participants_in(services: Iterable[Service]) -> list[ParticipantService]:
    """Also those that run the local steps of a tracker."""
    found = (service.local if isinstance(service, Tracker) else service for service in services)
    return [each for each in found if isinstance(each, ParticipantService)]


def _has_django() -> bool:
    """Then any handler may use its ORM, and nothing else would look after the connections."""
    registry = sys.modules.get("django.apps")
    return bool(registry and registry.apps.ready)


@contextlib.contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except DefinitionError as error:
        problems += error.problems


def _kafka(settings: Settings) -> Log:
    from sagabus.log.background import BackgroundLog
    from sagabus.log.kafka import KafkaLog  # slow to import, as RocksDB is, and checks and sandboxes need neither

    return BackgroundLog(lambda: KafkaLog(settings))


def _rocks(settings: Settings) -> Stores:
    from sagabus.worker.rocks import RocksStores

    return RocksStores(settings.state_dir / settings.namespace)


class App:
    """Runs sagas and participants in this process. `sagabus run` makes one; make your own to embed them in a program.

    `await App(checkout, payments).run()` serves until `stop()`. `async with App(...)` waits until the app is ready,
    serves in the background, and stops it at the end of the block. An app runs only once.

    Args:
        definitions: Sagas, participants, bridges and outboxes. A `DefinitionError` lists every problem in them.
        settings: Default: the `SAGABUS_*` variables.
        middleware: Runs around every handler and local step, outside a participant's own middleware.
        log, stores: Replace Kafka and RocksDB, as the sandbox does.
    """

    def __init__(
        self,
        *definitions: Definition,
        settings: Settings | None = None,
        middleware: Sequence[Middleware] = (),
        log: Log | None = None,
        stores: Stores | None = None,
    ) -> None:
        if spans := tracing.recorder():
            middleware = [spans.around_handler, *middleware]
        self.services = build_services(definitions, middleware, spans.run_ended if spans else None)
        self.settings = settings = settings or Settings.load()
        self._threads = settings.threads or (_THREADS_WITH_DJANGO if _has_django() else THREADS)
        for participant in participants_in(self.services):
            participant.threads = self._threads
        self.metrics, self.watchdog = Metrics(), Watchdog()
        self.metrics.gauges.append(self.watchdog.series)
        named = settings.of_service(min(each.name for each in self.services if not each.has_many_hosts))
        self._log, self._stores = log or _kafka(named), stores or _rocks(settings)
        # Only a real cluster is changed under a process, and a virtual clock should not have to tick.
        self._recheck_every = None if isinstance(log, MemoryLog) else _RECHECK_EVERY
        self._topics = Topics(self._log, settings.namespace, settings.partitions)
        self._writers = Writers(self._topics, self.metrics)
        self.workers = [Worker(service, self._writers, self._stores) for service in self.services]
        self._stopping = False
        self._task: asyncio.Task[None] | None = None

    @property
    def names(self) -> list[str]:
        """The names of the services that this app runs."""
        return [service.name for service in self.services]

    @property
    def ready(self) -> bool:
        """Whether every service has joined its consumer group, and all its partitions are making progress."""
        return not self.troubles()

    def troubles(self) -> list[str]:
        """The reasons why the app is not ready; empty when it is."""
        return [trouble for worker in self.workers for trouble in worker.troubles()]

    def stop(self) -> None:
        """Ask the app to let running handlers finish, commit, and hand its partitions over. Then `run` returns."""
        self._stopping = True
        for worker in self.workers:
            worker.stop()

    async def run(self) -> None:
        """Serve until `stop()`. If one service meets an error that waiting cannot mend, stop them all and raise it."""
        # As with `recheck`, only real time needs watching.
        with self.watchdog.watching() if self._recheck_every else contextlib.nullcontext():
            await self._run()

    async def _run(self) -> None:
        context = contextvars.copy_context()
        context.run(of_this_process.set, Quarantine())
        tasks: list[asyncio.Task[None]] = []
        try:
            await self._add_old_participants()
            tasks += [asyncio.create_task(worker.run(), context=context.copy()) for worker in self.workers]
            while not (await asyncio.wait(tasks, timeout=self._recheck_every, return_when=asyncio.FIRST_COMPLETED))[0]:
                await asyncio.gather(*(worker.recheck() for worker in self.workers))
            self.stop()
            await asyncio.wait(tasks)
            for error in [task.exception() for task in tasks]:
                if error:
                    raise error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._log.close()
            self._stores.close()

    async def _add_old_participants(self) -> None:
        trackers = [(each, each.local) for each in self.services if isinstance(each, Tracker) and each.local]
        # Not asked for by name: Kafka refuses that to a user who has no ACL for the topic, even if there is none.
        existing = await self._log.partition_counts() if trackers else {}
        for tracker, local in trackers:
            if self._topics.name(local.name, "state") in existing and not self._stopping:
                old = tracker.with_old_participant()
                old.threads = self._threads
                self.workers.append(Worker(old, self._writers, self._stores))

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self.run())
        try:
            while not self.ready and not self._task.done():
                await asyncio.wait([self._task], timeout=0.01)
        except BaseException:
            self._task.cancel()
            raise
        if self._task.done():
            self._task.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        if self._task:
            await self._task
