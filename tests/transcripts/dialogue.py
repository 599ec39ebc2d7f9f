"""The inputs that a transcript can give, and the text of what comes of them. It sees only topics and `show`."""

import itertools
import re

import sagabus
from sagabus import Refused, Saga
from sagabus.testing import Sandbox
from sagabus.testing.records import committed
from sagabus.wire.builtin import Done
from tests.cases import kit

INPUTS = "given deploy start answer fail error event after cancel pause retry resolve crash".split()  # noqa: SIM905
# Every other header is shown, so that a new one cannot slip in unseen.
ROUTINE = {"specversion", "content-type", "source", "id", "type", "processid", "transactionid", "sagabus_origin"}
TIMES = {"sent", "expires", "undoessent", "notbefore"}
RUN_TOKEN = re.compile(r"saga:([\w-]+):([0-9a-f]{24})")


class NotSent(Exception):
    """The dialogue answers a command that this build has not sent."""


class Dialogue:
    def __init__(self, sandbox):
        self._sandbox, self._box, self._spoken = sandbox, None, False
        public = {name: getattr(sagabus, name) for name in sagabus.__all__}
        self._names = public | vars(kit) | {name: self._input(getattr(self, name)) for name in INPUTS}

    def play(self, source):
        """The lines of output. A definition has none."""
        self._spoken, refusal = False, []
        try:
            exec(source, self._names)
        except Refused as error:
            refusal = [f"refused: {error}"]
        if not self._spoken:
            return []
        self._box.advance()
        return [RUN_TOKEN.sub(self._short, line) for line in (*refusal, *abridged(list(self._sent())), *self._runs())]

    def given(self, *sagas):
        """Begin again, with empty topics and the clock at 0."""
        if self._box:
            self._box.close()
        self._box, self._seen, self._shown, self._tokens = self._sandbox(), set(), {}, {}
        self._events = itertools.count()
        self.deploy(*sagas)

    def deploy(self, *sagas):
        self._sagas = sorted({saga.name for saga in sagas if isinstance(saga, Saga)})
        self._box.deploy(*sagas)

    def start(self, message=None, run="p", **options):
        self._box.start(message or kit.Go(), run, **options)

    def answer(self, name, event=None, *, sent=-1, outcome=""):
        """To the latest command called "a" or "undo a", or with `sent=0` to the first."""
        event = event or (Done() if name.startswith("undo ") else kit.Did())
        self._command(name, sent)._send(event, [("ce_outcome", outcome.encode())] if outcome else [])

    def fail(self, name, *, uncertain=False):
        self.answer(name, kit.Denied(), outcome="uncertain" if uncertain else "")

    def error(self, name, *, sent=-1):
        self._command(name, sent).error(OSError("down"))

    def event(self, event, run="p", **options):
        # The event's id shows in its compensation, and must not depend on how many questions the client has asked.
        options.setdefault("idempotency_key", str(next(self._events)))
        self._box.wait(self._box.client.signal("job", run, event, **options))

    def after(self, seconds):
        # A little more, because a timer fires just after its time.
        self._box.advance(seconds + 0.01)

    def cancel(self, **options):
        self._repair("cancel", **options)

    def pause(self, **options):
        self._repair("pause", **options)

    def retry(self, **options):
        self._repair("retry", **options)

    def resolve(self, verdict, **options):
        self._repair("resolve", verdict=verdict, **options)

    def crash(self):
        self._box.crash()

    def _input(self, method):
        def call(*arguments, **options):
            self._spoken = True
            method(*arguments, **options)

        return call

    def _repair(self, action, run="p", **options):
        self._box.wait(getattr(self._box.client.run("job", run), action)(**options))

    def _command(self, name, sent):
        commands = self._box.sent(kit.Undo if name.startswith("undo ") else kit.Do)
        found = [each for each in commands if each.message.name == name.removeprefix("undo ")]
        if not -len(found) <= sent < len(found):
            raise NotSent(name)
        return found[sent]

    def _short(self, token):
        return f"{token[1]}#{self._tokens.setdefault(token[2], len(self._tokens) + 1)}"

    def _sent(self):
        new = [each for each in committed(self._box.cluster, "commands", "events", "dead") if self._is_news(each)]
        # Kafka orders nothing across topics, so neither may a transcript.
        new.sort(key=lambda each: (seconds(each.timestamp), each.type != "sagabus.started", each.topic))
        for each in new:
            headers = {name.removeprefix("ce_"): value.decode() for name, value in each.headers.items()}
            headers |= {name: f"{seconds(int(headers[name]))}s" for name in TIMES & headers.keys()}
            if headers.get("sent") == (at := f"{seconds(each.timestamp)}s"):
                del headers["sent"]
            if each.topic.endswith(".dead"):
                yield f"{at} dead letter {each.type} {each.value.decode()}: {each.reason}"
                continue
            words = [at, each.topic.removeprefix("sagabus."), each.type, each.value.decode()]
            words += [f"id={id}"] if (id := headers.get("transactionid", "")).startswith("saga:") else []
            words += [f"run={each.process_id()}"] if each.process_id() != "p" else []
            words += [f"key={each.key.decode()}"] if each.key.decode() != each.process_id() else []
            yield " ".join(words + [f"{name}={headers[name]}" for name in sorted(headers.keys() - ROUTINE)])

    def _is_news(self, record):
        sender = record.text("ce_source").removeprefix("/sagabus/")
        ours = record.topic.endswith(".dead") or any(sender.startswith(saga) for saga in self._sagas)
        place, count = (record.topic, record.offset), len(self._seen)
        self._seen.add(place)
        return ours and len(self._seen) > count

    def _runs(self):
        box = self._box
        runs = [run for saga in self._sagas for run in box.wait(box.client.page(saga)).runs]
        # A child's ProcessId holds a hash, which must not decide the order.
        for run in sorted(runs, key=lambda run: (run.saga, RUN_TOKEN.sub(self._short, run.process_id))):
            status = box.status(box.client.run(run.saga, run.process_id))
            name = run.process_id if run.saga == "job" else f"{run.saga} {run.process_id}"
            entries, was = self._shown.get((name, status.started), (0, ""))
            self._shown[name, status.started] = status.entries, (now := describe(status))
            if news := status.timeline[entries:]:
                yield f"{name} notes: " + ", ".join(abridged([f"{each.kind} {place(each)}".strip() for each in news]))
            if now != was or name == "p":
                yield f"{name} is {now}"


def seconds(timestamp):
    return round(timestamp / 1000 - Sandbox.EPOCH)


def place(each):
    return f"{each.step}[{each.item}]" if each.item else each.step


def abridged(parts):
    return parts if len(parts) <= 20 else [*parts[:3], f"({len(parts) - 5} more)", *parts[-2:]]


def describe(status):
    facts = [status.status + " and paused" * status.paused]
    facts += [f"version {status.version}"] if status.version != "1.0.0" else []
    pending = [
        f"{each.kind} {place(each)}" + " overdue" * each.overdue + (f" due {seconds(each.due)}s" if each.due else "")
        for each in status.pending
    ]
    facts += [", ".join(abridged(pending))] if pending else []
    facts += [f"events kept: {status.kept_events}"] if status.kept_events else []
    facts += [f"cause: {status.cause.kind} {status.cause.step}".strip()] if status.cause else []
    facts += [f"why: {status.stuck}"] if status.stuck else []
    return "; ".join(facts)
