"""The inputs of a run. Each leaves the run changed in place, and what is to be sent in `effects`."""

from sagabus.engine import ending, events, mailbox, outbox, repair, starts, strays, timers
from sagabus.engine.drive import drive, record_fault
from sagabus.engine.state import START, Item, Run
from sagabus.engine.turn import Effects, Faulted, Turn, cause_of
from sagabus.plan import limits
from sagabus.plan.nodes import Plan, line_of
from sagabus.plan.versions import Versions
from sagabus.wire import headers as h
from sagabus.wire.envelope import Envelope
from sagabus.wire.readings import first_reading
from sagabus.wire.requests import Repair, ReplyTo
from sagabus.wire.routing import digest


class Engine:
    def __init__(self, namespace: str, versions: Versions) -> None:
        self.effects = Effects(namespace, versions.name)
        self._versions = versions

    def start(self, run: Run, plan: Plan, envelope: Envelope, now: int, parent: str, reply_to: ReplyTo | None) -> None:
        """Raises `Conflict` if the run began with other input. `parent` is the ProcessId of the run that sent it."""
        body = envelope.payload()
        message, stored = first_reading(plan.start, body)
        if run.token:
            return self._start_again(run, envelope, now, plan, reply_to)
        headers, depth = h.propagated(envelope.headers, plan.propagate), envelope.number(h.DEPTH) + 1 if parent else 0
        turn = Turn(plan, run, now, self.effects)
        if parent and (refusal := _refusal(envelope, depth, now, plan)):
            return outbox.answer_parent(turn, parent, run._process_id, *refusal)
        run.token = digest(plan.name, envelope.origin(), envelope.text(h.ID))
        run.version, run.started = plan.version, now
        item = Item()
        item.type, item.body, item._command = envelope.type, stored.decode(), message
        if stored is not body:
            item.given = body.decode()
        run.add_item(START, 0, item)
        if self.effects.traced:
            run.trace_parent = headers.get("traceparent", "")
            headers["traceparent"] = h.child_span(run.trace_parent, run.token)
        if headers:
            run.headers = headers
        if parent:
            run.parent = [parent, str(depth)]
            if run._process_id.rpartition(":")[2].startswith("u"):
                run.released = True  # it is a compensation, and those are never undone
        if reply_to:
            ending.await_end(turn, reply_to)
        turn.note("started", START, 0, "", envelope.type)
        self.effects.counts["runs_started", plan.name] += 1
        outbox.announce(turn, "sagabus.started", f'{{"saga":"{plan.name}","version":"{plan.version}"}}')
        run.todo += [START, *plan.roots] if plan.deadline or plan.reactions else plan.roots
        drive(turn)

    def event(self, run: Run, envelope: Envelope, now: int) -> None:
        if not run.token:
            mailbox.enqueue(run, envelope)
            run.expires = now + self._versions.newest.retention
            return
        if run.receipt or (self._is_retired(run) and envelope.text(h.TRANSACTION_ID).startswith(h.TRACKED)):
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

    def adopt(self, run: Run, stray: Envelope, now: int) -> bool:
        """Whether the run can undo what this answers. If so, it is to be given to `event` next."""
        if self._versions.plan_for(run.version) is None:
            return False
        turn = self._turn(run, now)
        try:
            return strays.adopt(turn, stray)
        except Faulted:
            return False

    def wake(self, run: Run, now: int, until: int) -> None:
        """Fire the timers up to `until`."""
        if run.fault and run.fault.due <= until:
            run.fault = None
        turn = self._turn(run, now)
        drive(turn)
        if timers.deadline_frees(run) and run.deadline <= until:
            run.fault = None
            timers.pass_deadline(turn)
            drive(turn)
        if not run.fault and not run.paused:
            timers.fire(turn, until)
            drive(turn)

    def repair(self, run: Run, request: Repair, now: int) -> None:
        """Raises `Refused`."""
        turn = self._turn(run, now, needs_plan=not self._is_retired(run))
        try:
            repair.apply(turn, request)
        finally:
            drive(turn)

    def await_end(self, run: Run, to: ReplyTo, now: int) -> None:
        ending.await_end(Turn(self._versions.newest, run, now, self.effects), to)

    def cancel_child(self, run: Run, parent: str, id: str, now: int) -> None:
        """The parent's compensation: cancel the run, or undo it if it has completed, and answer when that is done."""
        cause = cause_of("cancelled", "", f"Cancelled by its parent, {parent}.")
        if not run.token:
            # Its start was lost or refused. The receipt keeps a copy that comes later from running.
            plan = self._versions.newest
            run.token, run.version, run.started, run.ended = digest(plan.name, id), plan.version, now, now
            run.parent, run.ending, run.cause, run.expires = [parent, "1"], "compensated", cause, now + plan.retention
            run.receipt, run.queue = True, run.queue_end
        turn = self._turn(run, now, needs_plan=run.kept or not self._is_retired(run))
        run.cancels = list(dict.fromkeys([*(run.cancels or ()), id]))
        if run.ending == "compensated" or run.pivot == "passed" or (run.ending and not run.kept):
            ending.answer_cancels(turn)
        else:
            run.ending, run.ended, run.kept, run.result = "", 0, False, None
            turn.roll_back(cause)
            if run.fault and run.fault.during in ("begin", "result"):
                run.fault = None
        drive(turn)

    def release_child(self, run: Run, now: int) -> None:
        if run.kept:
            run.kept = False
            ending.let_go(Turn(self._versions.newest, run, now, self.effects))
        elif not run.ending:
            run.released = True

    def _start_again(self, run: Run, envelope: Envelope, now: int, plan: Plan, reply_to: ReplyTo | None) -> None:
        if not run.parent:
            starts.check_same(run, plan, envelope)
        turn = Turn(self._versions.plan_for(run.version) or self._versions.newest, run, now, self.effects)
        if reply_to:
            ending.await_end(turn, reply_to)
        if run.parent and run.ending:
            ending.answer_start(turn)

    def _is_retired(self, run: Run) -> bool:
        """It has ended, and its version has since been taken out. Only a late event to undo would need that back."""
        return bool(run.ending) and not run.active and self._versions.plan_for(run.version) is None

    def _turn(self, run: Run, now: int, needs_plan: bool = True) -> Turn:
        plan = self._versions.by_version.get(run.version) or self._versions.plan_for(run.version)
        turn = Turn(plan or self._versions.newest, run, now, self.effects)
        if run.receipt or not needs_plan:
            return turn
        if plan is None:
            if not run.fault or run.fault.during != "version":
                line = line_of(run.version)
                faulted = Faulted("", f"Version {line} is not deployed. The run goes on when any {line}.x is.")
                faulted.during = "version"
                record_fault(turn, faulted)
        else:
            if run.fault and run.fault.during == "version":
                run.fault = None
                drive(turn)
            if run.version != plan.version:
                run.version = plan.version
                turn.remark("version", plan.version)
        return turn


def _refusal(envelope: Envelope, depth: int, now: int, plan: Plan) -> tuple[str, str, bytes] | None:
    if depth > limits.CHILD_DEPTH:
        reason = (
            f"Child sagas are nested more than {limits.CHILD_DEPTH} deep, which is the limit. Do they start each other?"
        )
        return "sagabus.failed", f'{{"reason":"{reason}"}}', h.FAILURE
    if (envelope.number(h.SENT) or now) + plan.retention < now:
        reason = "It was first sent longer ago than runs are remembered, so it may have run already."
        return "sagabus.error", f'{{"message":"{reason}"}}', h.UNCERTAIN
    return None
