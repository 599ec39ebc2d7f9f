"""Random valid plans that mix every construct, each from its seed."""

import random
from functools import cache
from types import SimpleNamespace

from pydantic import BaseModel, create_model

from sagabus import START, Command, Context, DefinitionError, Event, Failure, Participant, Retry, Saga, any_of
from sagabus.app import build_services

KINDS = ["command"] * 5 + [
    "fan-out",
    "wait",
    "wait",
    "relay",
    "sleep",
    "local",
    "keyed",
    "child",
    "nothing",
    "reaction",
]
DEPTH = 2


class Held(BaseModel):
    count: int = 0


def message(base, type_name, key=None, **fields):
    name = type_name.title().replace(".", "").replace("-", "")
    return create_model(name, __base__=base, __cls_kwargs__={"type": type_name, "key": key}, **fields)


@cache
def start_of(depth):
    return message(Command, f"saga{depth}.start")


@cache
def messages(slot):
    """Each step has classes of its own, so that no parameter is ambiguous."""
    home, away = ("left", "right") if slot % 2 else ("right", "left")
    m = SimpleNamespace()
    m.did, m.no = message(Event, f"{home}.did{slot}"), message(Failure, f"{home}.no{slot}")
    m.do = message(Command[m.did | m.no], f"{home}.do{slot}")
    m.undone, m.cannot = message(Event, f"{home}.undone{slot}"), message(Failure, f"{home}.cannot{slot}")
    m.undo = message(Command[m.undone | m.cannot], f"{home}.undo{slot}")
    m.undo_away = message(Command, f"{away}.undo-away{slot}")
    m.seen, m.refused = message(Event, f"outside.seen{slot}"), message(Failure, f"outside.refused{slot}")
    m.relayed, m.blocked = message(Event, f"relay.relayed{slot}"), message(Failure, f"relay.blocked{slot}")
    m.unrelay = message(Command, f"relay.undo{slot}")
    m.took, m.empty = message(Event, f"vault.took{slot}"), message(Failure, f"vault.empty{slot}")
    m.take = message(Command[m.took | m.empty], f"vault.take{slot}", key="account", account=(str, "shared"))
    m.give = message(Command, f"vault.give{slot}")
    return m


def typed(function, returns, **params):
    function.__annotations__ = {**params, "return": returns}
    return function


def sends(cls, count=None):
    return typed(lambda: cls(), cls) if count is None else typed(lambda: [cls()] * count, list[cls])


def vault_balances(trial):
    """The vault holds one for each take that stands."""
    standing = 0
    for run in trial.runs.values():
        kinds = [entry.kind for entry in run.timeline if entry.type.startswith(("vault.took", "vault.give"))]
        failed = {entry.step for entry in run.timeline if entry.kind in ("failed", "unknown")}
        took = [
            entry.step for entry in run.timeline if entry.kind == "succeeded" and entry.type.startswith("vault.took")
        ]
        standing += 0 if run.status == "compensated" or not kinds else sum(step not in failed for step in took)
    assert sum(held.count for held in trial.states("vault", Held).values()) == standing, "the vault does not balance"


class Maker:
    kinds = KINDS

    def __init__(self, rng):
        self.rng, self.slot, self.sagas = rng, 0, {}
        self.vault = Participant("vault", state=Held, retention=self.retention())
        self.relay = Participant("relay", retention=self.retention())

    def definitions(self):
        self.saga(0)
        return [*self.sagas.values(), *(each for each in (self.vault, self.relay) if each.declared)]

    def chance(self, probability):
        return self.rng.random() < probability

    def retention(self):
        """Either a saga or its participant may be the first to forget."""
        return self.rng.choice([1800, 7200, 7 * 86400])

    def saga(self, depth):
        partial = depth == 0 and self.chance(0.08)
        until = messages(99).seen if depth == 0 and not partial and self.chance(0.1) else None
        saga = self.sagas[depth] = Saga(
            f"saga{depth}",
            version="1.0.0",
            start=start_of(depth),
            until=until,
            on_failure="compensate-failed" if partial else "compensate",
            go_ahead=self.chance(0.2),
            deadline=self.rng.choice([None, None, None, 50, 300]),
            retention=self.retention(),
        )
        steps, count = [], self.rng.randint(1, 2 if depth else 5)
        pivot_at = self.rng.randrange(count) if depth == 0 and not partial and self.chance(0.3) else count
        for index in range(count):
            kind = self.rng.choice(["command", "fan-out", "keyed", "wait"] if partial else self.kinds)
            options = {} if partial else self.placing(steps)
            if index >= pivot_at:
                kind, options = self.rng.choice(["command", "command", "wait"]), options | {"pivot": index == pivot_at}
            if step := self.step(saga, depth, kind, options, undoable=index < pivot_at):
                steps.append(step)

    def placing(self, steps):
        options, rng = {}, self.rng
        if steps and self.chance(0.45):
            a, b = rng.choice(steps), rng.choice(steps)
            options["after"] = rng.choice(
                [START, START, a, a.failed, a.finished, [a, b], any_of(a, b), any_of(a.failed, b.finished)]
            )
        if self.chance(0.1):
            holds = self.chance(0.5)
            options["when"] = lambda: holds
        return options

    def step(self, saga, depth, kind, options, undoable):
        self.slot += 1
        m, options = messages(self.slot), options | {"name": f"{kind}{self.slot}"}
        if kind == "child" and (depth == DEPTH or depth + 1 in self.sagas):
            kind = "command"
        if kind == "sleep":
            return saga.sleep(self.rng.choice([0, 5, 120]), **options)
        if kind == "nothing":
            return saga.step(compensate=sends(m.undo), **options)
        if kind == "wait":
            return saga.wait(m.seen, fails_on=m.refused, **options, **self.waiting(m.seen, m.undo, undoable))
        if kind == "relay":
            return self.relayed(saga, m, options)
        if kind == "child":
            self.saga(depth + 1)
            return saga.step(
                sends(start_of(depth + 1), self.rng.choice([None, None, 2])), **options, **self.trying(None, True)
            )
        if kind == "keyed":
            return saga.step(sends(m.take), compensate=self.giving(m), **options, **self.keyed(m))
        if kind == "local":
            return saga.local(
                typed(self.nothing(), None),
                compensate=typed(self.nothing(), None),
                **options,
                **self.trying(None, True),
            )
        options |= self.undoing(m, undoable)
        if options.get("pivot") and self.chance(0.6):
            options["retry"] = Retry.constant(3, self.rng.choice([1, 30, 200]), on=[m.no])
        if kind == "reaction":
            options = {name: value for name, value in options.items() if name != "after"}
            return saga.on(
                self.rng.choice([m.seen, start_of(depth)]), sends(m.do, self.rng.choice([None, 2])), **options
            )
        return saga.step(sends(m.do, self.rng.choice([0, 2, 3]) if kind == "fan-out" else None), **options)

    def nothing(self):
        async def local():
            pass

        return local

    def trying(self, failure, may_time_out):
        listed = {"on": [failure]} if failure and self.chance(0.4) else {}
        policy = self.rng.choice(
            [None, Retry.constant(2, 1, **listed), Retry.fibonacci(3, 2, jitter=0.5, **listed), Retry.none()]
        )
        return {"retry": policy, "timeout": self.rng.choice([None, 5, 40]) if may_time_out else None}

    def undoing(self, m, undoable):
        how = self.rng.choice(["undo"] * 6 + ["away", "read-only", "never"]) if undoable else "never"
        options = self.trying(m.no, how in ("undo", "read-only"))
        if how in ("undo", "away"):
            cls = m.undo if how == "undo" else m.undo_away
            options |= {"compensate": sends(cls), "compensate_on_failure": self.chance(0.1)}
        return options | {"read_only": how == "read-only"}

    def waiting(self, event, undo, undoable):
        options = {"timeout": self.rng.choice([None, 30])}
        if undoable and self.chance(0.7):
            options["compensate"] = typed(lambda seen: undo(), undo, seen=self.rng.choice([event, event | None]))
        return options if undoable else {}

    def relayed(self, saga, m, options):
        """A command, and a wait for what another participant makes of its answer."""

        async def relay(did):
            return m.relayed()

        self.relay.on(typed(relay, m.relayed | m.blocked, did=m.did))
        options.pop("when", None)
        saga.step(sends(m.do), compensate=sends(m.undo), **options)
        undo = typed(lambda relayed: m.unrelay(), m.unrelay, relayed=m.relayed | None)
        if "twin" not in self.sagas and self.chance(0.5):
            self.twin(m, undo)
        return saga.wait(m.relayed, fails_on=m.blocked, compensate=undo, timeout=self.rng.choice([None, 30]))

    def twin(self, m, undo):
        """A second saga with the same ProcessId, which follows the same event and may compensate it too."""
        twin = self.sagas["twin"] = Saga("twin", version="1.0.0", start=m.did, deadline=self.rng.choice([None, 50, 50]))
        twin.wait(m.relayed, fails_on=m.blocked, compensate=undo, name="follow")
        twin.sleep(120)

    def giving(self, m):
        """An atomic success is always answered, so its compensation may do nothing until the answer comes."""
        if self.chance(0.6):
            return sends(m.give)
        return typed(lambda took: m.give() if took else None, m.give | None, took=m.took | None)

    def keyed(self, m):
        async def take(command, ctx):
            ctx.state.count += 1
            return m.took()

        async def give(command, took, ctx):
            ctx.state.count -= 1

        self.vault.handle(typed(take, m.took, command=m.take, ctx=Context), atomic=True)
        self.vault.handle(typed(give, None, command=m.give, took=m.took, ctx=Context), atomic=True)
        return self.trying(m.empty, True)


def random_definitions(seed, maker=Maker):
    """Plans that the start-up checks refuse are drawn again."""
    rng = random.Random(seed)
    while True:
        definitions = maker(rng).definitions()
        try:
            build_services(each for each in definitions if isinstance(each, Saga))
        except DefinitionError:
            continue
        return definitions
