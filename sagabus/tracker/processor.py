"""Sorting a partition's records into the engine's inputs, and the engine's effects into the batch."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Final

from sagabus.claims.rows import KEY
from sagabus.engine import claims, view
from sagabus.engine.engine import Engine
from sagabus.engine.run import UNBEGUN, RunState
from sagabus.engine.strays import STRAY, is_stray
from sagabus.engine.timers import is_over, timeout_time, wake_time
from sagabus.engine.turn import Effects
from sagabus.errors import BadInput, Conflict
from sagabus.log.base import Record
from sagabus.plan.nodes import Plan
from sagabus.plan.versions import Versions
from sagabus.tally import Series
from sagabus.tracker.backfill import Backfill
from sagabus.tracker.barrier import ASK, ASK_AGAIN_MS, PASSED, Barrier
from sagabus.tracker.correlation import EVENT, UNMATCHED, Correlation, Delivery
from sagabus.tracker.deploys import Awaited
from sagabus.tracker.requests import Requests
from sagabus.tracker.runs import HEAD, TAGS, Runs
from sagabus.tracker.schedules import SCHEDULE, SCHEDULE_TAG, SCHEDULING, Schedules
from sagabus.tracker.starts import check_same
from sagabus.wire import headers as h
from sagabus.wire.builtin import STANDS_IN
from sagabus.wire.claims import REPLIES, REQUESTS, Granted, Probed, Queued
from sagabus.wire.codec import check_json, decode
from sagabus.wire.envelope import Envelope
from sagabus.wire.messages import service_of
from sagabus.wire.requests import Rejected
from sagabus.wire.routing import address_of, check_key
from sagabus.worker.batch import Batch
from sagabus.worker.service import Processor

logger = logging.getLogger("sagabus")

Observer = Callable[[str, RunState], None]
"""Given a saga's name and one of its runs."""

_TRACKED: Final = h.TRACKED.encode()
_HEADS: Final = HEAD.encode()
_RECHECKED_AT_ONCE: Final = 500
_AFTER_EXPIRY: Final = 60_000


class TrackerProcessor(Processor):
    def __init__(
        self, batch: Batch, versions: Versions, awaited: Awaited, trace: Observer | None, after_input: Observer | None
    ) -> None:
        self._batch, self._versions = batch, versions
        self._awaited, self._by_field = {*awaited.by_process_id, *awaited.by_field}, awaited.by_field
        self._correlation, self._schedules = Correlation(batch, versions, awaited), Schedules(batch, versions)
        self._trace, self._after_input = trace, after_input
        self.engine = Engine(versions, Effects(batch.topics.namespace, versions.name, batch.tally, trace is not None))
        self.runs = Runs(batch.table, batch.topics.partitions, versions)
        self._backfill = Backfill(batch, self.runs, versions.index.fields)
        self._requests = Requests(
            batch, self.engine, self.runs, versions, self._backfill, self._correlation, self._schedules
        )
        self._own = versions.newest.id_prefix.encode()
        self._classes = {
            type_name: cls
            for plan in versions.lines.values()
            for node in plan.nodes.values()
            for type_name, cls in (node.triggers or (node.answers if node.kind == "wait" else {})).items()
        }
        hears_events = self._awaited or not all(plan.starts_with_command for plan in versions.lines.values())
        self._answers_only = {
            name for name in batch.topics.known if address_of(name)[1] == "events" and not hears_events
        }
        self._barrier = Barrier(batch)
        # Runs whose timeouts wait for the barrier, and those that it has let go and that are yet to be woken.
        self._held: dict[str, None] = {}
        self._let_go: list[str] = []
        # A new deploy may be the fix that stuck runs wait for. These are the indexes still to go through.
        self._to_recheck = dict.fromkeys(TAGS["stuck"], b"")

    def passes_over(self, topic: str, record: Record) -> bool:
        """Sagas that share a participant all read its events, and most of those are answers to the others."""
        if topic not in self._answers_only:
            return False
        id = h.last(record.headers, h.TRANSACTION_ID)
        return id.startswith(_TRACKED) and not id.startswith(self._own)

    def receive(self, envelope: Envelope) -> None:
        sender, channel = address_of(envelope.topic)
        if channel == "events":
            self._from_events(envelope, sender)
        elif channel == "commands":
            self._from_commands(envelope)
        elif channel == "forwarded" and envelope.type in REQUESTS:
            self._correlation.receive(envelope)
        elif channel == "forwarded" and envelope.type in REPLIES:
            self._reply(envelope, "")
        else:
            self._requests.receive(envelope, channel)
        self._finish_input()

    def wake(self, key: bytes, until: int) -> None:
        if not key.startswith(_HEADS):
            return self._wake_other(key, until)
        if (run := self.runs.edit(key[1:].decode())) is None:
            return
        run.wake = 0
        if not is_over(run):
            if 0 < (timeout := timeout_time(run)) <= until:
                needed = max(timeout, min(wake_time(run), until))
                if self._barrier.holds_back(needed, until):
                    run.held_until = self._batch.now() + ASK_AGAIN_MS
                    self._held[run.process_id] = None
                    return
                until = min(until, self._barrier.passed)
                # The barrier has brought each event to the row of its value. A probe brings it from there.
                if run.claims and (until := self.engine.probed_until(run, needed, until, self._batch.now())) < needed:
                    run.held_until = self._batch.now() + ASK_AGAIN_MS
                    return
            self.engine.wake(run, self._batch.now(), until)
            self._finish_input()
        elif 0 < wake_time(run) <= until:
            if run.phase == "early":
                self._batch.tally.counts["early_events_expired", self._batch.service] += run.mailbox.end
            self.runs.delete(run)

    def flush(self) -> None:
        if self._to_recheck:
            self._recheck_stuck()
        if self._let_go:
            self._wake_let_go()
        self._backfill.advance()
        self.runs.flush()
        batch, effects = self._batch, self.engine.effects
        for (service, channel, own_key), records in effects.messages.items():
            topic = batch.topics.name(service, channel)
            if own_key:
                batch.records[topic, batch.partition] += records
            else:
                for record in records:
                    batch.send(topic, *record)
        for reply in effects.replies:
            batch.reply(*reply)
        for letter in effects.dead:
            batch.dead_letter(*letter)
        for process_id, reason, error in effects.stuck:
            logger.error(
                "Run %r of %s is stuck. %r",
                process_id,
                batch.service,
                reason,
                exc_info=error,
                extra={"process_id": process_id},
            )
        if self._trace:
            batch.after_commit += [partial(self._trace, batch.service, run) for run in effects.ended]
        effects.clear()

    def gauges(self) -> Iterator[tuple[Series, float]]:
        counts, saga = self._batch.table.committed.counts, self._batch.service
        for status, (on_time, overdue) in TAGS.items():
            yield ("runs", saga, status), counts.get(on_time, 0) + counts.get(overdue, 0)
            yield ("runs_overdue", saga), counts.get(overdue, 0)
        yield ("schedules", saga), counts.get(SCHEDULE_TAG, 0)
        if self._by_field:
            yield ("unmatched_events", saga), counts.get(UNMATCHED, 0)

    def _wake_other(self, key: bytes, until: int) -> None:
        kind = key[:1].decode()
        if kind == KEY:
            self._correlation.wake(key, until)
        elif kind == EVENT:
            self._correlation.expire(key)
        elif kind == SCHEDULE:
            self._schedules.wake(key, until)
        else:
            self._batch.table.expire(key)  # the record of a local function's answer

    def _finish_input(self) -> None:
        run, self.runs.edited = self.runs.edited, None
        if run and run.spill:
            self.runs.shed(run)
        if run and self._after_input:
            self._after_input(self._batch.service, run)

    def _from_events(self, envelope: Envelope, sender: str) -> None:
        id, type_name = envelope.headers.get(h.TRANSACTION_ID) or b"", envelope.type
        if id.startswith(self._own) and type_name in REPLIES:
            self._reply(envelope, sender)
        elif type_name in self._by_field and envelope.headers.get(h.OUTCOME) == h.INTERIM:
            self._from_service(envelope, sender)  # a handler of one run may emit it for another
        elif id.startswith(self._own):
            process_id = envelope.process_id()
            if not type_name:
                envelope.payload()
            self._answer(envelope, process_id, id.decode(errors="replace"))
        elif not type_name:
            envelope.payload()
        elif type_name in (ASK, PASSED):
            if self._barrier.receive(envelope):
                self._let_go += self._held
                self._held = {}
        elif plan := self._versions.by_start.get(type_name):
            if sender == service_of(type_name) and not plan.starts_with_command:
                self._start(envelope, plan, envelope.process_id(), parent="")
        elif type_name in self._awaited or (type_name in STANDS_IN and self._awaited):
            # Another saga's answer is that saga's to act on, and to undo.
            if not id.startswith(_TRACKED) or envelope.headers.get(h.OUTCOME) == h.INTERIM:
                self._from_service(envelope, sender)

    def _from_service(self, envelope: Envelope, sender: str) -> None:
        if envelope.type not in self._by_field or sender == service_of(envelope.type):
            self._event(envelope)

    def _reply(self, envelope: Envelope, lock: str) -> None:
        batch, process_id = self._batch, envelope.process_id()
        reply = decode(REPLIES[envelope.type], envelope.payload())
        assert isinstance(reply, Granted | Queued | Probed)
        if batch.admit(envelope, process_id):
            run, id = self.runs.edit(process_id), envelope.text(h.TRANSACTION_ID)
            self.engine.replied(run, process_id, lock, id, reply, batch.now())

    def _answer(self, envelope: Envelope, process_id: str, id: str) -> None:
        batch, run = self._batch, self.runs.edit(process_id)
        if run is None and not batch.admit(envelope, process_id):
            return
        if run is None or not run.token or (id not in run.operations and is_stray(run, envelope)):
            # After a torn commit, an answer can be read before the input that makes its run send the command again.
            if batch.defer_once(envelope, process_id, batch.now() + 1) or run is None:
                return
            if run.token and not self.engine.adopt(run, envelope, batch.now()):
                raise BadInput(STRAY)
        self.engine.event(run, envelope, batch.now())

    def _from_commands(self, envelope: Envelope) -> None:
        type_name, process_id = envelope.type, envelope.process_id()
        if plan := self._versions.by_start.get(type_name):
            if (envelope.headers.get(h.TRANSACTION_ID) or b"").startswith(_TRACKED):
                self._start(envelope, plan, check_key(envelope.text(h.TRANSACTION_ID)), parent=process_id)
            else:
                self._start(envelope, plan, process_id, parent="")
        elif type_name in self._awaited:
            self._event(envelope)
        elif type_name in ("sagabus.cancel", "sagabus.release"):
            self._from_parent(envelope, process_id)
        elif type_name in SCHEDULING:
            self._schedules.receive(envelope)
        else:
            envelope.payload()
            known = ", ".join(sorted({*self._versions.by_start, *self._awaited}))
            raise BadInput(
                f'Saga "{self._batch.service}" does not know the type {type_name[:200]!r}. It takes: {known}.'
            )

    def _start(self, envelope: Envelope, plan: Plan, process_id: str, parent: str) -> None:
        batch = self._batch
        if self._admit_start(envelope, process_id):
            reply_to, run = batch.reply_to(envelope), self.runs.edit_or_create(process_id)
            try:
                if run.token and not run.parent:
                    check_same(run, plan, envelope)
                wants_status = envelope.headers.get(h.REPLY_WITH) == b"status"
                self.engine.start(run, plan, envelope, batch.now(), parent, None if wants_status else reply_to)
                if reply_to and wants_status and run.token:
                    batch.reply_with(reply_to, view.status(self._versions, run, 0))
            except Conflict as conflict:
                batch.dead_letter(envelope, str(conflict))
                if reply_to:
                    batch.reply_with(reply_to, Rejected(kind="conflict", message=str(conflict)))

    def _admit_start(self, envelope: Envelope, process_id: str) -> bool:
        """A delayed start is a run at once, unless its ProcessId has one that has begun, and may expire first."""
        batch = self._batch
        if h.NOT_BEFORE not in envelope.headers or not batch.owns(process_id):
            return batch.admit(envelope, process_id)
        due, run = envelope.number(h.NOT_BEFORE), self.runs.read(process_id)
        if due <= batch.now() or run is None or run.phase in UNBEGUN:
            return True
        expires = run.expires if run.ended else batch.now() + self._versions.newest.retention
        batch.defer(envelope, process_id, min(due, max(expires, batch.now()) + _AFTER_EXPIRY))
        return False

    def _deliver(self, envelope: Envelope, delivery: Delivery) -> None:
        batch, process_id = self._batch, envelope.process_id()
        if not batch.admit(envelope, process_id):
            return
        run = self.runs.edit(process_id)
        if run and claims.named(run, "", delivery.id, delivery.value, delivery.scope):
            self.engine.event(run, envelope, batch.now())
        else:
            self._correlation.send_back(envelope, delivery)

    def _event(self, envelope: Envelope) -> None:
        if envelope.type in self._by_field and (routed := self._correlation.route(envelope)) is not True:
            return self._deliver(envelope, routed) if routed else None
        process_id = envelope.process_id()
        if self._batch.admit(envelope, process_id):
            run = self.runs.edit_or_create(process_id)
            if run.phase in UNBEGUN:
                # No version is chosen yet, but a sender should not wait for the start to hear that it is unreadable.
                cls = self._classes.get(envelope.type)
                decode(cls, envelope.payload()) if cls else check_json(envelope.payload())
            self.engine.event(run, envelope, self._batch.now())

    def _from_parent(self, envelope: Envelope, parent: str) -> None:
        child = check_key(envelope.text(h.UNDOES), f"Header {h.UNDOES}")
        if not child.startswith(h.TRACKED):
            raise BadInput("Only a child run can be cancelled this way. Use `sagabus cancel`.")
        if not self._batch.admit(envelope, child):
            return
        if envelope.type == "sagabus.cancel":
            id = check_key(envelope.text(h.TRANSACTION_ID), f"Header {h.TRANSACTION_ID}")
            run, holds = self.runs.edit_or_create(child), envelope.text(h.HOLDS)
            self.engine.cancel_child(run, parent, id, holds, self._batch.now())
        elif released := self.runs.edit(child):
            self.engine.release_child(released, self._batch.now())

    def _wake_let_go(self) -> None:
        """A run that is written again has its own wake time back, which has passed."""
        for process_id in self._let_go[-_RECHECKED_AT_ONCE:]:
            self.runs.edit(process_id)
        del self._let_go[-_RECHECKED_AT_ONCE:]
        self._batch.notify()

    def _recheck_stuck(self) -> None:
        tag, after = self._to_recheck.popitem()
        keys = list(islice(self._batch.table.committed.tagged(tag, _HEADS, after), _RECHECKED_AT_ONCE))
        for key in keys:
            if (run := self.runs.read(key[1:].decode())) and run.fault:
                self.runs.keep(run)
                # Through its timer, so that a run which crashes the engine is set aside like any other.
                run.fault.due = min(run.fault.due, self._batch.now())
        if keys:
            self._to_recheck[tag] = keys[-1]
        self._batch.notify()
