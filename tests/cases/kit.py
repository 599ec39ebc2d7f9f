"""The messages that these tests share, and a participant that plays a script."""

import asyncio
from collections import defaultdict

import pytest

from sagabus import App, Command, Context, DefinitionError, Event, Failure, Participant, Retry, Saga

HOUR, DAY = 3600, 86400
THRICE = Retry.constant(retries=3, delay=1)


class Go(Command, type="job.go"):
    number: int = 0


class Did(Event, type="desk.did"):
    name: str = ""


class Denied(Failure, type="desk.denied"):
    reason: str = "no"


class Do(Command[Did | Denied], type="desk.do", key="name"):
    """Keyed by name, so that different steps of one run can overlap."""

    name: str
    note: str = ""


class Undo(Command[Denied], type="desk.undo"):
    name: str
    note: str = ""


class Approved(Event, type="office.approved"):
    ticket: str = ""


class Rejected(Event, type="office.rejected"):
    ticket: str = ""


class Poked(Event, type="office.poked"):
    number: int = 0


OK, NO, ERR = "ok", Denied(), OSError("down")


class Desk:
    """`a=[ERR, (5, NO), OK]`: step a errs, then fails after 5 s, then succeeds for good. `undo_a` likewise."""

    def __init__(self, **scripts):
        self.scripts = {name: list(acts) if isinstance(acts, list) else [acts] for name, acts in scripts.items()}
        self.calls, self.times, self.ids, self.notes = [], defaultdict(list), defaultdict(list), {}
        self.effects = {}
        """By TransactionId. An error leaves its effect behind, which is the worst that it can do."""
        self.participant = Participant("desk")
        self.participant.handle(self.do)
        self.participant.handle(self.undo)

    async def do(self, command: Do, ctx: Context):
        act = await self._play(command.name, command, ctx)
        if not isinstance(act, Failure):
            self.effects[ctx.transaction_id] = command.name
        if isinstance(act, Exception):
            raise act
        return Did(name=command.name) if act is OK else act

    async def undo(self, command: Undo, ctx: Context):
        act = await self._play(f"undo_{command.name}", command, ctx)
        if isinstance(act, Exception):
            raise act
        if act is not OK:
            return act
        if ctx.is_compensation:
            self.effects.pop(ctx.original.transaction_id, None)

    async def _play(self, name, command, ctx):
        self.calls.append(name)
        self.times[name].append(round(asyncio.get_running_loop().time(), 3))
        self.ids[name].append(ctx.transaction_id)
        self.notes[name] = command.note
        acts = self.scripts.get(name, [OK])
        act = acts.pop(0) if len(acts) > 1 else acts[0]
        if isinstance(act, tuple):
            await asyncio.sleep(act[0])
            return act[1]
        return act


class Scene:
    """One run, with ProcessId "p", and the desk that serves it."""

    def __init__(self, box, desk, start):
        self.box, self.desk = box, desk
        self.times, self.ids, self.notes = desk.times, desk.ids, desk.notes
        self.run = box.start(start, "p")

    @property
    def calls(self):
        return " ".join(self.desk.calls)

    @property
    def standing(self):
        return " ".join(sorted(self.desk.effects.values()))

    @property
    def status(self):
        return self.box.status(self.run)

    def end(self):
        return self.box.result(self.run)

    def after(self, seconds):
        self.box.advance(seconds)
        return self.status

    def signal(self, *events, **options):
        for event in events:
            self.box.signal(self.run, event, **options)

    def repair(self, action, *arguments, **options):
        return self.box.wait(getattr(self.run, action)(*arguments, **options))

    def entries(self, kind):
        return [entry for entry in self.status.timeline if entry.kind == kind]


def job(version="1.0.0", **options):
    return Saga("job", version=version, start=Go, **options)


def doing(name):
    def do() -> Do:
        return Do(name=name)

    do.__name__ = name
    return do


def undoing(name):
    def undo() -> Undo:
        return Undo(name=name)

    return undo


def step(saga, name, **options):
    """It has a compensation, unless it is a pivot or read-only or is given `compensate=None`."""
    if not options.get("pivot") and not options.get("read_only"):
        options.setdefault("compensate", undoing(name))
    return saga.step(doing(name), **options)


def chain(names, version="1.0.0", **options):
    saga = job(version, **options)
    for name in names:
        step(saga, name)
    return saga


def problems(*definitions):
    with pytest.raises(DefinitionError) as raised:
        App(*definitions)
    return raised.value.problems


def reasons(box):
    return [letter.reason for letter in box.dead_letters()]


def records(box, topic):
    """Key, value and headers of what is committed to a topic of one partition."""
    partition = box.cluster.partitions[f"sagabus.{topic}", 0]
    return [(each.key, each.value, list(each.headers)) for each in partition.committed(0, partition.stable_end())]


def redeliver(box, topic, which=slice(None)):
    for record in records(box, topic)[which]:
        box.write(f"sagabus.{topic}", *record)
