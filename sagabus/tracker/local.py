"""Local steps, on a participant's lanes inside the tracker's partition. A loopback takes the place of the topics.

A function is called once the run that awaits it has committed. Its answer is the tracker's next input, and commits with
whatever follows from it. A run that awaits a function is marked in the table, and its next owner asks for it again.
"""

import zlib
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Final

from sagabus.engine.turn import LocalCommand
from sagabus.participant.answering import Answering
from sagabus.participant.backlog import MOST_BYTES, MOST_JOBS
from sagabus.participant.call import Emitted
from sagabus.participant.jobs import ANSWER, Job
from sagabus.participant.processor import ParticipantProcessor
from sagabus.participant.runtime import Runtime
from sagabus.tally import Series
from sagabus.tracker.processor import TrackerProcessor
from sagabus.tracker.runs import MARK
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.wire.routing import address_of
from sagabus.worker.batch import Batch
from sagabus.worker.rows import row_key
from sagabus.worker.service import Processor

_MARKS: Final = MARK.encode()
# Of a backlog's room, this much is kept for the calls that wait in the table, or new ones could starve them.
_RESERVED: Final = 1 / 8


class _Looped(Envelope):
    """A record that no topic has. Its offset lets the next session know it again, should sagabus crash on it."""

    def __init__(self, topic: str, partition: int, process_id: str, id: str, body: bytes, headers: h.Headers) -> None:
        super().__init__(topic, partition, zlib.crc32(id.encode()), 0, None, body, dict(headers))
        self.run, self.id = process_id, id
        self.lane = ""
        """Of an answer."""
        self.has_waited = False
        """Of a call: it was found in the table."""

    def check_size(self) -> None:
        """It fits a row, and has no topic to fit."""


class _Answers(Answering):
    def __init__(self, runtime: Runtime, batch: Batch, loopback: deque[_Looped]) -> None:
        super().__init__(runtime, None, batch)
        self._loopback, self._topic = loopback, batch.topics.name(runtime.name, "events")

    def _emit(self, job: Job, emitted: Emitted) -> None:
        super()._emit(job, emitted)
        topic, _, body, headers = emitted
        # Through Kafka alone it would come after the answer, and the run may have ended by then.
        if address_of(topic)[1] == "events":
            self._loopback.append(_Looped(topic, self._batch.partition, job.process_id, job.id, body, headers))

    def _deliver(self, job: Job, type_name: str, body: bytes, headers: h.Headers) -> None:
        answer = _Looped(self._topic, self._batch.partition, job.process_id, job.id, body, headers)
        answer.lane = job.lane
        self._loopback.append(answer)
        # An event of a service that has topics may have other readers.
        if (service := service_of(type_name)) != self._runtime.name and service != BUILT_IN:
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
        self._loopback: deque[_Looped] = deque()
        self._functions = _Functions(runtime, batch, _Answers(runtime, batch, self._loopback))
        self._commands = batch.topics.name(runtime.name, "commands")
        self._cursor: bytes | None = b""
        """While the marks are being gone through: the last that was seen."""
        self._must_search_again = False
        """A call has found no room since then."""
        self._inherits_calls = batch.handover != "clean"
        """Until the marks have been gone through once, any run may await a function that the last owner began."""

    def has_other_work(self) -> bool:
        return True

    def loopback(self) -> Envelope | None:
        return self._loopback.popleft() if self._loopback else None

    def receive(self, envelope: Envelope) -> None:
        if not isinstance(envelope, _Looped):
            self._tracker.receive(envelope)
        elif envelope.topic == self._commands:
            self._call(envelope)
        else:
            self._answer(envelope)

    def wake(self, key: bytes, until: int) -> None:
        self._tracker.wake(key, until)

    def flush(self) -> None:
        self._functions.flush()
        if self._cursor is None and self._must_search_again:
            self._cursor, self._must_search_again = b"", False
        new = [self._envelope(command) for command in self._tracker.engine.effects.local]
        found = self._search(self._cursor) if self._cursor is not None and self._has_room() else []
        if found or new:
            self._batch.after_commit.append(partial(self._send, found + new))
        self._tracker.flush()

    def before_commit(self) -> None:
        self._functions.before_commit()

    def is_busy(self) -> bool:
        return self._functions.is_busy()

    def calls_ended(self) -> int:
        return self._functions.calls_ended()

    def stop(self) -> None:
        self._cursor, self._must_search_again = None, False
        self._functions.stop()

    async def abandon(self, patience: float) -> None:
        await self._functions.abandon(patience)

    def gauges(self) -> Iterator[tuple[Series, float]]:
        yield from self._tracker.gauges()
        yield from self._functions.gauges()

    def _send(self, calls: list[_Looped]) -> None:
        self._loopback.extend(calls)
        self._batch.notify()

    def _call(self, call: _Looped) -> None:
        """A lane drops a call that it has already."""
        if not self._is_awaited(call):
            return
        if call.has_waited or self._has_room():
            self._functions.receive(call)
        else:
            # The tracker never stops reading for a slow function, so this one waits in the table.
            self._must_search_again = True

    def _answer(self, answer: _Looped) -> None:
        was_awaited = self._is_awaited(answer)
        self._tracker.receive(answer)
        if answer.lane and was_awaited and not self._is_awaited(answer) and self._functions.is_idle(answer.lane):
            # The run has the answer and will never ask again, so no other record of it is needed.
            self._batch.table.discard(row_key(ANSWER, answer.lane, answer.id))

    def _is_awaited(self, looped: _Looped) -> bool:
        run = self._tracker.runs.read(looped.run)
        return run is not None and looped.id in run.operations

    def _has_room(self) -> bool:
        return self._functions.fullness() < 1 - _RESERVED

    def _search(self, after: bytes) -> list[_Looped]:
        """The calls of the next marked runs."""
        batch, size = self._batch, 0
        found: list[_Looped] = []
        batch.notify()
        for key, _ in batch.table.committed.scan(_MARKS, after):
            if len(found) >= _RESERVED * MOST_JOBS or size >= _RESERVED * MOST_BYTES:
                return found
            self._cursor, run = key, self._tracker.runs.read(key[1:].decode())
            for command in self._tracker.engine.local_commands(run, batch.now()) if run else []:
                found.append(call := self._envelope(command))
                call.has_waited, size = True, size + len(command.text)
        self._cursor, self._inherits_calls = None, False
        return found

    def _envelope(self, command: LocalCommand) -> _Looped:
        batch = self._batch
        body = command.text.encode()
        call = _Looped(self._commands, batch.partition, command.process_id, command.id, body, command.headers)
        call.key = command.key.encode()
        call.suspect = command.is_repeat and (self._inherits_calls or call.number(h.SENT) <= batch.suspect_time)
        return call
