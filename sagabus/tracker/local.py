"""Local steps, on a participant's lanes inside the tracker's partition. The commit takes the place of the topics.

A function is called once the run that awaits it has committed. Its answer is the tracker's next input, and commits with
whatever follows from it. A run that awaits a function is marked in the table, and its next owner asks for it again.
"""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Final

from sagabus.engine.engine import Engine
from sagabus.engine.turn import LocalCommand
from sagabus.participant.answering import Answering
from sagabus.participant.backlog import MOST_BYTES, MOST_JOBS
from sagabus.participant.jobs import ANSWER, Job
from sagabus.participant.processor import ParticipantProcessor
from sagabus.participant.runtime import Runtime
from sagabus.tally import Series
from sagabus.tracker.processor import TrackerProcessor
from sagabus.tracker.runs import MARK, Runs
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.service import Processor

_MARKS: Final = MARK.encode()
# Of a backlog's room, this much is kept for the calls that wait in the table, or new ones could starve them.
_RESERVED: Final = 1 / 8


class _Answers(Answering):
    def __init__(self, runtime: Runtime, batch: Batch) -> None:
        super().__init__(runtime, None, batch)
        self.given: deque[tuple[Job, Envelope]] = deque()
        self._topic = batch.topics.name(runtime.name, "events")

    def _deliver(self, job: Job, type_name: str, body: bytes, headers: h.Headers) -> None:
        self.given.append((job, _envelope(self._topic, self._batch, job.id, None, body, headers)))
        # An event of a service that has topics may have other readers.
        if service_of(type_name) not in (self._runtime.name, BUILT_IN):
            super()._deliver(job, type_name, body, headers)


class _Functions(ParticipantProcessor):
    def is_idle(self, lane: str) -> bool:
        return self._backlog.is_idle(lane)

    def fullness(self) -> float:
        return self._backlog.fullness()

    def _place(self, job: Job) -> bool:
        # The rows of a lane begin with the ProcessId, so that a repartition moves them with their run.
        job.lane = f"{job.process_id}\0{job.key}"
        return True

    def _revive(self, key: bytes, value: bytes, last_suspect: bytes) -> Job | None:
        job = super()._revive(key, value, last_suspect)
        # The owner after the crash may have been a deploy without local steps, which left this row as it was.
        if job and not job.envelope.suspect and job.sent <= self._batch.suspect_time:
            job.envelope.suspect = job.must_save = True
        return job

    def _unknown(self, envelope: Envelope) -> None:
        """Its version is not deployed. The run is stuck and says so, and its mark stays for a deploy that has it."""


class LocalTracker(Processor):
    """A tracker's processor, and beside it the functions of its local steps."""

    def __init__(self, tracker: TrackerProcessor, runtime: Runtime, batch: Batch) -> None:
        self._tracker, self._batch = tracker, batch
        self._engine: Engine = tracker.engine
        self._runs: Runs = tracker.runs
        self._answers = _Answers(runtime, batch)
        self._functions = _Functions(runtime, batch, self._answers)
        self._commands = batch.topics.name(runtime.name, "commands")
        self._answer: tuple[Job, Envelope] | None = None
        self._searches = 1
        """How often the marks are still to be gone through: after a takeover, and after a call has found no room."""
        self._searched_to = b""
        self._inherits_calls = batch.handover != "clean"

    def own_input(self) -> Envelope | None:
        self._answer = self._answers.given.popleft() if self._answers.given else None
        return self._answer[1] if self._answer else None

    def receive(self, envelope: Envelope) -> None:
        if self._answer is None or envelope is not self._answer[1]:
            return self._tracker.receive(envelope)
        job = self._answer[0]
        run = self._runs.read(job.process_id)
        was_open = run is not None and job.id in run.operations
        self._tracker.receive(envelope)
        if run and was_open and job.id not in run.operations and self._functions.is_idle(job.lane):
            # The run has the answer and will never ask again, so no other record of it is needed.
            self._batch.table.changed.pop(row_key(ANSWER, job.lane, job.id), None)

    def wake(self, key: bytes, until: int) -> None:
        self._tracker.wake(key, until)

    def flush(self) -> None:
        self._functions.flush()
        new = [self._call(command) for command in self._engine.effects.local if _is_awaited(command)]
        found = self._search() if self._searches and self._has_room() else []
        if new or found:
            self._batch.after_commit.append(partial(self._begin, found, new))
        self._tracker.flush()

    def before_commit(self) -> None:
        self._functions.before_commit()

    def is_busy(self) -> bool:
        return self._functions.is_busy()

    async def settle(self) -> None:
        await self._functions.settle()

    def stop(self) -> None:
        self._searches = 0
        self._functions.stop()

    async def abandon(self, patience: float) -> None:
        await self._functions.abandon(patience)

    def gauges(self) -> Iterator[tuple[Series, float]]:
        yield from self._tracker.gauges()
        yield from self._functions.gauges()

    def _has_room(self) -> bool:
        return self._functions.fullness() < 1 - _RESERVED

    def _begin(self, found: list[Envelope], new: list[Envelope]) -> None:
        """The tracker never stops reading for a slow function, so what finds no room here waits in the table."""
        for envelope in found:
            self._functions.receive(envelope)
        for envelope in new:
            if not self._has_room():
                self._searches = 2 if self._searched_to else 1
                return
            self._functions.receive(envelope)

    def _search(self) -> list[Envelope]:
        """The calls of the next marked runs. A lane drops a call that it has already."""
        batch, commands, size = self._batch, self._engine.effects.local, 0
        found: list[Envelope] = []
        batch.notify()
        for key, _ in batch.table.committed.scan(_MARKS, self._searched_to):
            if len(found) >= _RESERVED * MOST_JOBS or size >= _RESERVED * MOST_BYTES:
                return found
            self._searched_to = key
            commands.clear()
            if run := self._runs.read(key[1:].decode()):
                self._engine.resend_local(run, batch.now())
            for command in commands:
                found.append(envelope := self._call(command))
                envelope.suspect = self._inherits_calls or envelope.number(h.SENT) <= batch.suspect_time
                size += len(command.text)
        self._searches, self._searched_to, self._inherits_calls = self._searches - 1, b"", False
        return found

    def _call(self, command: LocalCommand) -> Envelope:
        key, body = command.key.encode(), command.text.encode()
        return _envelope(self._commands, self._batch, command.id, key, body, command.headers)


def _is_awaited(command: LocalCommand) -> bool:
    """Its answer, or a timeout, may have come later in the same batch."""
    return command.id in command.run.operations


def _envelope(topic: str, batch: Batch, id: str, key: bytes | None, body: bytes, headers: h.Headers) -> Envelope:
    """Its offset lets the next session know it again, should sagabus crash on it."""
    return Envelope(topic, batch.partition, abs(hash(id)) >> 1, 0, key, body, dict(headers))
