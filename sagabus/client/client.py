"""The async client."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Self, cast

from pydantic import BaseModel

from sagabus.client import listing
from sagabus.client.connection import Connection
from sagabus.client.records import Draft, as_command, check_name, checked, delayed, draft, idempotent_id
from sagabus.client.runs import PATIENCE, Run
from sagabus.client.schedules import set_schedule
from sagabus.client.subscriptions import Received, subscription
from sagabus.client.watch import Watch, starting
from sagabus.log.base import Log
from sagabus.plan.declaration import Lock
from sagabus.plan.durations import Duration
from sagabus.settings import Settings
from sagabus.wire import headers as h
from sagabus.wire.builtin import Done, Fail, Failed, Payload
from sagabus.wire.claims import ListRows, LockedKey, Schedule, UnmatchedEvent
from sagabus.wire.messages import Command, Event, Message, spec_of
from sagabus.wire.requests import Outcome, ReadState, RunPage, RunStatus, RunSummary, State
from sagabus.wire.routing import Channel, check_key, key_of
from sagabus.wire.schedules import Unschedule, Unscheduled

UserHeaders = Mapping[str, str] | None

_STARTS_AT_ONCE = 5000


class Client:
    """Starts runs, sends messages and asks about runs, from async code: `async with Client() as bus`.

    Keyword arguments are fields of `Settings`, and override the `SAGABUS_*` variables. Every method that sends
    returns once Kafka has the record on all in-sync replicas.
    """

    def __init__(self, settings: Settings | None = None, *, log: Log | None = None, **given: Any) -> None:
        self.settings = settings_from(settings, given)
        self._connection = Connection(lambda: log or _kafka(self.settings), self.settings)

    @property
    def connection(self) -> Connection:
        """Internal: this process's connection to Kafka."""
        return self._connection.in_this_process()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections to Kafka. Runs that were started go on."""
        await self.connection.close()

    async def start(
        self,
        message: Message | Payload,
        process_id: str | None = None,
        *,
        saga: str | None = None,
        delay: Duration | None = None,
        headers: UserHeaders = None,
    ) -> Run:
        """Start a run, or join the one that has this ProcessId. Without one, every call is a new run.

        Name the `saga` if it is started by an event of another service. With a `delay` the run is "scheduled" until
        then, and can be listed, shown and cancelled.
        """
        watch, record = await starting(self.connection, message, process_id, saga, delay, headers)
        run = self._handle_on(watch)  # first, since it gives the slot back if the write fails
        await watch.origin.sender.send(record)
        return run

    async def start_many(
        self, starts: Mapping[str, Message] | Iterable[Message], *, saga: str | None = None, headers: UserHeaders = None
    ) -> list[Run]:
        """Start many runs in few writes. If it raises, some may have started; with ProcessIds it is safe to repeat."""
        runs, flights = [], set()
        pairs = starts.items() if isinstance(starts, Mapping) else ((None, message) for message in starts)
        for process_id, message in pairs:
            watch, record = await starting(self.connection, message, process_id, saga, None, headers)
            runs.append(self._handle_on(watch))
            flights.add(await self.connection.sender.board(record))
            while flights and len(runs) % _STARTS_AT_ONCE == 0:
                await flights.pop().wait()
        for flight in flights:
            await flight.wait()
        return runs

    def run(self, saga: str, process_id: str) -> Run:
        """A handle on a run that was started elsewhere. Nothing is sent until one of its methods is called."""
        return self._handle_on(Watch(self.connection, check_name(saga), check_key(process_id)))

    async def result(self, saga: str, process_id: str, timeout: Duration | None = None) -> Outcome:
        """Short for `run(saga, process_id).result(...)`."""
        return await self.run(saga, process_id).result(timeout)

    async def status(self, saga: str, process_id: str, timeout: Duration = PATIENCE) -> RunStatus:
        """Short for `run(saga, process_id).status(...)`."""
        return await self.run(saga, process_id).status(timeout)

    async def cancel(self, /, saga: str, process_id: str, why: str = "", **options: Any) -> RunStatus:
        """Short for `run(saga, process_id).cancel(...)`."""
        return await self.run(saga, process_id).cancel(why, **options)

    async def pause(self, /, saga: str, process_id: str, why: str = "", **options: Any) -> RunStatus:
        """Short for `run(saga, process_id).pause(...)`."""
        return await self.run(saga, process_id).pause(why, **options)

    async def retry(self, /, saga: str, process_id: str, why: str = "", **options: Any) -> RunStatus:
        """Short for `run(saga, process_id).retry(...)`."""
        return await self.run(saga, process_id).retry(why, **options)

    async def resolve(
        self, /, saga: str, process_id: str, verdict: Any = "done", why: str = "", **options: Any
    ) -> RunStatus:
        """Short for `run(saga, process_id).resolve(...)`."""
        return await self.run(saga, process_id).resolve(verdict, why, **options)

    async def page(self, /, saga: str, timeout: Duration = PATIENCE, **filters: Any) -> RunPage:
        """One page of runs, in the order of their ProcessIds.

        The filters are `status`, `step`, `version`, `overdue`, `failing`, `paused`, `prefix`, `started_before`
        (milliseconds since 1970), `where` (a dict of values by indexed field) and `search` (the beginning of a
        ProcessId, or any indexed value).
        `limit` is the size of the page, and `after` takes the `after` of the page before.
        """
        return await listing.page(self.connection, saga, listing.request_for(filters), timeout)

    async def runs(self, /, saga: str, timeout: Duration = PATIENCE, **filters: Any) -> AsyncIterator[RunSummary]:
        """Every run that passes the filters of `page`, in the order of their ProcessIds."""
        after: str | None = filters.pop("after", "")
        while after is not None:
            page = await self.page(saga, timeout, **{"limit": 1000, **filters, "after": after})
            for run in page.runs:
                yield run
            after = page.after

    async def counts(self, saga: str, timeout: Duration = PATIENCE) -> dict[str, int]:
        """The number of stored runs in each status, and under "overdue" the number that are overdue."""
        return await listing.counts(self.connection, saga, timeout)

    async def schedule(
        self,
        name: str,
        message: Message | Payload,
        *,
        cron: str,
        zone: str | tzinfo = "UTC",
        saga: str | None = None,
        headers: UserHeaders = None,
        timeout: Duration = PATIENCE,
    ) -> Schedule:
        """Start a run with this message at each time of the cron line. A schedule of the same name is replaced.

        Each run's ProcessId is the name and its time in UTC, such as "sub-1@2027-02-01T08:00:00Z".
        """
        reply = await set_schedule(
            self.connection, name, message, cron=cron, zone=str(zone), saga=saga, headers=headers, timeout=timeout
        )
        return reply.schedule

    async def unschedule(self, saga: str, name: str, timeout: Duration = PATIENCE) -> bool:
        """Remove a schedule, and return whether there was one. The runs that it has started go on."""
        record = self.connection.request(saga, check_key(name, "The schedule's name"), Unschedule(), "commands")
        return (await self.connection.ask(record, Unscheduled, timeout)).existed

    async def schedules(
        self, saga: str, *, prefix: str = "", after: str = "", limit: int | None = None, timeout: Duration = PATIENCE
    ) -> list[Schedule]:
        """The saga's schedules whose names begin with `prefix`, in the order of their names."""
        request = checked(ListRows, kind="schedules", prefix=prefix, after=after)
        return await listing.rows(self.connection, saga, Schedule, request, limit, timeout)

    async def locks(
        self,
        lock: Lock | str,
        *,
        prefix: str = "",
        after: str = "",
        limit: int | None = None,
        timeout: Duration = PATIENCE,
    ) -> list[LockedKey]:
        """The keys of a lock that are held and begin with `prefix`, in order, each with its holder."""
        request, name = checked(ListRows, kind="locks", prefix=prefix, after=after), getattr(lock, "name", lock)
        return await listing.rows(self.connection, check_name(name), LockedKey, request, limit, timeout)

    async def unmatched(
        self, saga: str, *, prefix: str = "", after: str = "", limit: int | None = None, timeout: Duration = PATIENCE
    ) -> list[UnmatchedEvent]:
        """The events that the saga holds until a run claims their value, if that begins with `prefix`."""
        request = checked(ListRows, kind="unmatched", prefix=prefix, after=after)
        return await listing.rows(self.connection, saga, UnmatchedEvent, request, limit, timeout)

    async def publish(
        self,
        message: Message | Payload,
        process_id: str | None = None,
        *,
        stream: str | None = None,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> None:
        """Write an event, or a command, to its service's topic. A `Payload` is treated as an event.

        `stream` is a label that subscribers can filter by. It changes neither the topic nor who receives the event.
        """
        channel: Channel | None = "events" if isinstance(message, Payload) else None
        record = self._draft(message, process_id, idempotency_key, None, channel, headers)
        if stream is not None:
            record.headers.append((h.STREAM, check_key(stream, "The stream's name").encode()))
        await self.connection.sender.send(record)

    async def send(
        self,
        command: Command[Any] | Payload,
        process_id: str | None = None,
        *,
        delay: Duration | None = None,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> None:
        """Send a command without waiting for its answer. With the same `idempotency_key` it is handled once."""
        record = self._draft(as_command(command), process_id, idempotency_key, None, None, headers)
        if delay is not None:
            delayed(record, self.connection.log.now(), delay)
        await self.connection.sender.send(record)

    async def call[Answer](
        self,
        command: Command[Answer],
        process_id: str | None = None,
        *,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
        timeout: Duration | None = 60,
    ) -> Answer:
        """Send a command to a participant and return its answer, be that a success or a `Failure`.

        Raises `Fail` if the handler did, and `HandlerError` or `Unavailable` if the outcome is unknown.
        """
        record = self._draft(as_command(command), process_id, idempotency_key, None, None, headers)
        declared: tuple[Any, ...] = spec_of(type(command)).answers
        answer = await self.connection.exchange(
            record, {spec_of(cls).type: cls for cls in (*declared, Done, Failed)}, timeout
        )
        if isinstance(answer, Failed) and Failed not in declared:
            raise Fail(answer.reason)
        return cast(Answer, None if isinstance(answer, Done) and Done not in declared else answer)

    async def signal(
        self,
        saga: str,
        process_id: str,
        event: Event | Payload,
        *,
        idempotency_key: str | None = None,
        headers: UserHeaders = None,
    ) -> None:
        """Give one run an event that it waits for or reacts to. The event may come early, even before the start."""
        record = self._draft(event, check_key(process_id), idempotency_key, saga, "commands", headers)
        await self.connection.sender.send(record)

    def subscribe(
        self, events: Any, *, of: str | Sequence[str] = (), stream: str | None = None, from_start: bool = False
    ) -> contextlib.AbstractAsyncContextManager[AsyncIterator[Received]]:
        """Follow events as they are committed: `async with bus.subscribe(A | B) as events`. No position is stored.

        `of` names the sagas or participants whose built-in events are meant. `stream` keeps only the events that were
        published with that label. `from_start` begins at the oldest event that Kafka still has, instead of now.
        """
        return subscription(self.connection.topics, events, [of] if isinstance(of, str) else of, stream, from_start)

    async def state[Model: BaseModel](
        self, participant: str, key: Any, model: type[Model], timeout: Duration = PATIENCE
    ) -> Model:
        """A routing key's committed `ctx.state`, or the model's defaults if the key has none yet."""
        request = self.connection.request(participant, key_of(key), ReadState())
        payload = (await self.connection.ask(request, State, timeout)).payload
        return model() if payload is None else payload.read(model)

    def _handle_on(self, watch: Watch) -> Run:
        return Run(watch)

    def _draft(
        self,
        message: Message | Payload,
        process_id: str | None,
        idempotency_key: str | None,
        service: str | None,
        channel: Channel | None,
        headers: UserHeaders,
    ) -> Draft:
        id = self.connection.next_id()
        if idempotency_key is not None:
            type_name = message.type if isinstance(message, Payload) else spec_of(type(message)).type
            run = "" if process_id is None else check_key(process_id)
            id = idempotent_id(self.settings.namespace, type_name, run, idempotency_key)
        return draft(
            self.connection.source, id, message, id if process_id is None else process_id, service, channel, headers
        )


def _kafka(settings: Settings) -> Log:
    from sagabus.log.kafka import KafkaLog  # slow to import, and a sandbox or an outbox never needs it

    return KafkaLog(settings)


def settings_from(settings: Settings | None, given: dict[str, Any]) -> Settings:
    return settings if settings and not given else Settings.load(**{**dict(settings or ()), **given})
