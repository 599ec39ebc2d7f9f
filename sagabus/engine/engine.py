"""The inputs of a run. Each leaves the run changed in place, and what is to be sent in `effects`."""

from sagabus.engine import claims, correlation, ending, events, locks, mailbox, records, repair, strays, timers
from sagabus.engine.drive import drive, record_fault
from sagabus.engine.parts import START, Item, StepState, Stored
from sagabus.engine.run import UNBEGUN, Begin, Parent, RunState
from sagabus.engine.turn import Effects, Faulted, LocalCommand, Turn, cause_of
from sagabus.plan import limits
from sagabus.plan.nodes import Plan, line_of
from sagabus.plan.versions import Versions
from sagabus.wire import headers as h
from sagabus.wire.claims import Granted, Queued, Reply, Unclaim
from sagabus.wire.envelope import Envelope
from sagabus.wire.ids import TrackedId
from sagabus.wire.readings import first_reading
from sagabus.wire.requests import Repair, ReplyTo
from sagabus.wire.routing import digest


class Engine:
    def __init__(self, versions: Versions, effects: Effects) -> None:
        self._versions, self.effects = versions, effects

    def start(
        self, run: RunState, plan: Plan, envelope: Envelope, now: int, parent: str, reply_to: ReplyTo | None
    ) -> None:
        """`parent` is the ProcessId of the run that sent it. The caller has checked that a second start is the same."""
        body = envelope.payload()
        message, stored = first_reading(plan.start, body)
        due = envelope.number(h.NOT_BEFORE)
        if run.token:
            return self._start_again(run, now, max(now, due), reply_to)
        headers, depth = h.propagated(envelope.headers, plan.propagate), envelope.number(h.DEPTH) + 1 if parent else 0
        turn = Turn(plan, run, now, self.effects)
        if parent and (refusal := _refusal(envelope, depth, now, plan)):
            return records.answer_parent(turn, parent, run.process_id, *refusal)
        token = digest(plan.name, envelope.origin(), envelope.text(h.ID))
        run.schedule(token, plan.version, due) if due > now else run.start(token, plan.version, now)
        if self._versions.index.fields:
            run.indexed = self._versions.index.values_in(message)
        item = Item(Stored(envelope.type, stored.decode(), message))
        if stored is not body:
            item.as_sent = body.decode()
        run.add_item(START, StepState(), item)
        if self.effects.is_traced:
            run.trace_parent = headers.get("traceparent", "")
            headers["traceparent"] = h.child_span(run.trace_parent, run.token)
        run.headers = headers or None
        if parent:
            id = TrackedId.parse(run.process_id)
            # A compensation is never undone.
            run.parent = Parent(parent, depth, "released" if id and id.is_compensation else "may undo", [])
            run.parent.holds = envelope.text(h.HOLDS)
        if reply_to:
            ending.await_end(turn, reply_to)
        if due > now:
            turn.note("scheduled", START, 0, "", envelope.type)
        else:
            _begin(turn)

    def event(self, run: RunState, envelope: Envelope, now: int) -> None:
        if run.phase in UNBEGUN:
            mailbox.enqueue(run, envelope)
            if run.phase == "early":
                run.expires = now + self._versions.newest.retention
            return
        if run.is_receipt or (self._is_retired(run) and envelope.text(h.TRANSACTION_ID).startswith(h.TRACKED)):
            return
        turn = self._turn(run, now)
        if run.fault:
            mailbox.enqueue(run, envelope)
        else:
            try:
                events.apply(turn, envelope)
            except Faulted:
                mailbox.enqueue(run, envelope)  # where it faults again, and stays
        drive(turn)

    def replied(self, run: RunState | None, process_id: str, lock: str, id: str, reply: Reply, now: int) -> None:
        """The row of a key has written to a run, which may have ended or expired since it asked."""
        turn = self._turn(run, now) if run and run.claims and not run.ending else None
        found = claims.named(run, lock, id, reply.key, reply.scope) if run else []
        if turn and found:
            # Without its version the run cannot say why it waits. It asks again, and is told again.
            if not isinstance(reply, Queued) or self._versions.plan_for(turn.run.version):
                for claim in found:
                    (locks.replied if lock else correlation.replied)(turn, claim, reply)
            drive(turn)
        elif isinstance(reply, Granted):
            request = Unclaim(key=reply.key, scope=reply.scope, linger=run.expires if run and found else 0)
            claims.post(self.effects, lock, process_id, id, request)

    def probed_until(self, run: RunState, needed: int, until: int, now: int) -> int:
        return correlation.probed_until(Turn(self._versions.newest, run, now, self.effects), needed, until)

    def adopt(self, run: RunState, stray: Envelope, now: int) -> bool:
        """Whether the run can undo what this answers. If so, it is to be given to `event` next."""
        try:
            return self._versions.plan_for(run.version) is not None and strays.adopt(self._turn(run, now), stray)
        except Faulted:
            return False

    def wake(self, run: RunState, now: int, until: int) -> None:
        """Fire the timers up to `until`."""
        if run.phase == "scheduled":
            return _begin(self._start_scheduled(run, now)) if not run.paused and run.started <= until else None
        if run.fault and run.fault.due <= until:
            run.clear_fault()
        turn = self._turn(run, now)
        drive(turn)
        if timers.deadline_frees(run) and run.deadline <= until:
            timers.pass_deadline(turn)
            drive(turn)
        if not run.fault and not run.paused:
            timers.fire(turn, until)
            drive(turn)

    def local_commands(self, run: RunState, now: int) -> list[LocalCommand]:
        """Those whose functions the run awaits, to be sent again. Neither the run nor `effects` changes."""
        commands, before = self.effects.local, len(self.effects.local)
        if plan := self._versions.plan_for(run.version):
            turn = Turn(plan, run, now, self.effects)
            for operation in run.operations.values():
                if operation.awaits_function:
                    records.send(turn, operation, run.item(operation.step, operation.index))
                    commands[-1].is_repeat = True
        found = commands[before:]
        del commands[before:]
        return found

    def repair(self, run: RunState, request: Repair, now: int) -> None:
        """Raises `Refused`."""
        if run.phase == "scheduled" and request.action == "cancel":
            return self._cancel_scheduled(run, request, now)
        turn = self._turn(run, now, needs_plan=not self._is_retired(run) and run.phase != "scheduled")
        try:
            repair.apply(turn, request)
        finally:
            drive(turn)

    def await_end(self, run: RunState, to: ReplyTo, now: int) -> None:
        ending.await_end(Turn(self._versions.newest, run, now, self.effects), to)

    def cancel_child(self, run: RunState, parent_id: str, id: str, holds: str, now: int) -> None:
        """The parent's compensation: cancel the run, or undo it if it has completed, and answer when that is done."""
        cause, newest = cause_of("cancelled", "", f"Cancelled by its parent, {parent_id}."), self._versions.newest
        parent = run.parent = run.parent or Parent(parent_id, 1, "released", [])
        if run.phase == "early":
            # Its start was lost or refused. The receipt keeps a copy that comes later from running.
            run.cancel_unstarted(digest(newest.name, id), newest.version, cause, now, now + newest.retention)
        turn = self._turn(run, now, needs_plan=run.is_kept_for_parent or not self._is_retired(run))
        parent.holds = holds
        if id not in parent.cancels:
            parent.cancels.append(id)
        if run.phase == "past pivot" or parent.hold == "cannot undo" or (run.ending and not run.is_kept_for_parent):
            ending.answer_cancels(turn, parent)
        else:
            turn.roll_back(cause)
        drive(turn)

    def release_child(self, run: RunState, now: int) -> None:
        was_kept = run.is_kept_for_parent
        if run.parent:
            run.parent.hold = "released"
        if was_kept:
            plan = self._versions.plan_for(run.version) or self._versions.newest
            ending.let_go(Turn(plan, run, now, self.effects))

    def _start_again(self, run: RunState, now: int, due: int, reply_to: ReplyTo | None) -> None:
        turn = Turn(self._versions.plan_for(run.version) or self._versions.newest, run, now, self.effects)
        if reply_to:
            ending.await_end(turn, reply_to)
        if run.parent and run.ending:
            ending.answer_start(turn, run.parent)
        if run.phase == "scheduled" and due < run.started:
            run.move_start(due)
            self.wake(run, now, now)

    def _cancel_scheduled(self, run: RunState, request: Repair, now: int) -> None:
        repair.check(Turn(self._versions.newest, run, now, self.effects), request)
        due, turn = run.started, self._start_scheduled(run, now)
        if run.fault:  # its version is gone, and it has done nothing that needs one
            run.clear_fault()
            run.version = turn.plan.version
        self.effects.tally.counts["runs_started", turn.plan.name] += 1
        # A repeat of its start that comes after this is looked at when it is due, and must find the run cancelled.
        run.expires = due + turn.plan.retention
        self.repair(run, request.model_copy(update={"seen": None}), now)

    def _start_scheduled(self, run: RunState, now: int) -> Turn:
        """With the version that a start would get now."""
        plan = self._versions.by_start.get(run.item(START, 0).command.type)
        run.move_start(now)
        run.start(run.token, plan.version if plan else run.version, now)
        return self._turn(run, now)

    def _is_retired(self, run: RunState) -> bool:
        """It has ended, and its version has since been taken out. Only a late event to undo would need that back."""
        return run.ended > 0 and not run.active and self._versions.plan_for(run.version) is None

    def _turn(self, run: RunState, now: int, needs_plan: bool = True) -> Turn:
        plan = self._versions.by_version.get(run.version) or self._versions.plan_for(run.version)
        turn = Turn(plan or self._versions.newest, run, now, self.effects)
        if run.is_receipt or not needs_plan:
            return turn
        lacked_version = run.fault is not None and run.fault.during == "version"
        if plan is None:
            if not lacked_version:
                line, turn.during = line_of(run.version), "version"
                record_fault(
                    turn, Faulted("", f"Version {line} is not deployed. The run goes on when any {line}.x is.")
                )
            return turn
        if lacked_version:
            run.clear_fault()
            drive(turn)
        if run.version != plan.version:
            run.version = plan.version
            turn.note("version", detail=plan.version)
        return turn


def _begin(turn: Turn) -> None:
    run, plan = turn.run, turn.plan
    turn.note("started", START, 0, "", run.item(START, 0).command.type)
    turn.effects.tally.counts["runs_started", plan.name] += 1
    records.announce(turn, "sagabus.started", f'{{"saga":"{plan.name}","version":"{run.version}"}}')
    run.todo += [Begin(), *plan.roots] if plan.deadline or plan.reactions else plan.roots
    drive(turn)


def _refusal(envelope: Envelope, depth: int, now: int, plan: Plan) -> tuple[Stored, bytes] | None:
    if depth > limits.CHILD_DEPTH:
        reason = (
            f"Child sagas are nested more than {limits.CHILD_DEPTH} deep, which is the limit. Do they start each other?"
        )
        return Stored("sagabus.failed", f'{{"reason":"{reason}"}}'), h.FAILURE
    if (envelope.number(h.SENT) or now) + plan.retention < now:
        reason = "It was first sent longer ago than runs are remembered, so it may have run already."
        return Stored("sagabus.error", f'{{"message":"{reason}"}}'), h.UNCERTAIN
    return None
