"""Judging a history: the topics as chaos/history.py wrote them down, and the ledgers. It uses nothing of sagabus.

Files are read line by line into flat arrays, of about 250 bytes for each run. Ids are kept as their 64-bit hashes.
"""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path

STEPS = ("goods", "seat", "room", "box", "pay", "contract", "permit", "tidy")
_STEPS_OF = {
    "transfer": {"pay", "goods"},
    "trip": {"seat", "room", "box", "pay"},
    "rental": {"contract", "permit", "pay", "goods"},
    "sweep": {"tidy"},
}
_LOCKED = "till-"
_LEFT = {"key": "key stayed held", "event": "event reached no run", "schedule": "removed schedule came back"}
# A worker whose clock is ahead starts a time early, and so perhaps before its schedule is removed.
_MOST_SKEW = 45
_ENDINGS = ("sagabus.completed", "sagabus.compensated", "sagabus.partial")
_ENDING_OF = {"refused": "failure", "fatal": "error"}
_EXAMPLES = 5


@dataclass
class Verdict:
    facts: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def violate(self, rule: str, example: object) -> None:
        self.violations[rule] += 1
        if self.violations[rule] <= _EXAMPLES:
            self.examples[rule].append(str(example))


def check(folder: Path, pauses: int = 0) -> Verdict:
    """A worker that is paused on the very point of a call makes it late, so each of the `pauses` excuses one."""
    checker = _Checker(folder)
    checker.read_endings()
    checker.read_children()
    checker.read_depot(pauses)
    checker.read_bank()
    checker.judge_runs()
    checker.judge_topics()
    return checker.verdict


class _Checker:
    def __init__(self, folder: Path) -> None:
        self.verdict, self._folder = Verdict(), folder
        self._violate, self._facts = self.verdict.violate, self.verdict.facts
        shared: dict[tuple[str, str], tuple[str, str]] = {}
        starts = ((saga, fate) for _, saga, fate in map(str.split, self._lines("starts.ledger")))
        self._runs = [shared.setdefault(start, start) for start in starts]
        self._sent = len(self._runs)
        self._scheduled = {key: run for run, key in enumerate(self._scheduled_times(), self._sent)}
        self._runs += [("sweep", "fine")] * len(self._scheduled)
        self._started = bytearray(len(self._runs))
        self._endings = [""] * len(self._runs)
        """The word "completed", or the kind of cause for which the run was compensated."""
        # For each run and step: the transaction that did it, the one that undid it, and the one which that one named.
        self._done, self._undone, self._named = (array("q", [0]) * (len(STEPS) * len(self._runs)) for _ in range(3))
        self._causes: dict[str, str] = {}

    def read_endings(self) -> None:
        for saga in _STEPS_OF:
            for key, type, value in self._events(saga):
                if (run := self._run(key)) is None:
                    continue
                if type == "sagabus.started":
                    if self._started[run]:
                        self._violate("run started twice", key)
                    self._started[run] = 1
                elif type in _ENDINGS:
                    if self._endings[run]:
                        self._violate("run ended twice", key)
                    cause = "completed" if type == "sagabus.completed" else json.loads(value)["cause"]["kind"]
                    self._endings[run] = self._causes.setdefault(cause, cause)

    def read_children(self) -> None:
        """A child that has completed may yet be compensated by its parent; nothing else may follow an ending."""
        lives: dict[str, str] = defaultdict(str)
        for key, type, _ in self._events("parcel"):
            lives[key] += {"sagabus.started": "s", "sagabus.completed": "c", "sagabus.compensated": "u"}.get(type, "")
        for key, life in lives.items():
            if life == "s":
                self._violate("child never ended", key)
            elif life not in ("", "sc", "su", "scu"):
                self._violate("child started or ended twice", key)
        self._facts["child runs"] = sum(map(bool, lives.values()))

    def read_depot(self, pauses: int) -> None:
        """The depot is an outside system that honours idempotency keys, so a repeat under one key has no effect.

        Local steps write to its ledger too, and a rental says there which event it got.
        """
        late = []
        for action, key, step, original, *own in map(str.split, self._lines("depot.ledger")):
            if (run := self._run(key)) is None:
                continue
            slot = run * len(STEPS) + STEPS.index(step)
            if action == "got":
                if original != key:
                    self._violate("event reached the wrong run", f"{original} reached {key}")
                self._done[slot] = 1
                continue
            if action == "do" and self._undone[slot]:
                late.append(f"{run} {step}")
            if action == "undo" and step != "contract":  # an event's TransactionId is not in the ledger
                self._named[slot] = hash(original)
            repeated = self._enter(action, slot, hash(own[0] if own else original))
            self._facts["calls repeated under one key" if repeated else "calls in the ledger"] += 1
        self._facts["late calls of paused workers"] = len(late)
        for example in late[pauses:]:
            self._violate("command ran after its compensation", example)

    def read_bank(self) -> None:
        """Each answer gives its account's state, so an account's answers must form one unbroken chain."""
        chains: dict[str, array[int]] = defaultdict(lambda: array("q"))
        audits: dict[str, int] = defaultdict(int)
        for key, type, value in self._events("bank"):
            if type not in ("bank.paid", "bank.refunded", "bank.audited"):
                continue
            entry = json.loads(value)
            account, serial = entry["account"], entry["serial"]
            chain, link = chains[account], array("q", (hash(key), entry["amount"], entry["balance"]))
            chain.extend([0] * (3 * serial - len(chain)))
            if chain[3 * serial - 3] and chain[3 * serial - 3 : 3 * serial] != link:
                self._violate("keyed state forked", f"{account} at {serial}")
            chain[3 * serial - 3 : 3 * serial] = link
            if type == "bank.audited":
                if not key.isdecimal():  # a rental reads its till too
                    audits[account] = max(audits[account], serial)
            elif (run := self._run(key)) is not None:
                slot = run * len(STEPS) + STEPS.index("pay")
                self._enter("do" if type == "bank.paid" else "undo", slot, hash((account, serial)))
        for account, chain in chains.items():
            self._judge_account(account, chain, audits[account])
            if account.startswith(_LOCKED):
                self._judge_lock(account, chain)
        self._facts["waits for a lock"] = sum(type == "sagabus.queued" for _, type, _ in self._events("till-lock"))

    def judge_runs(self) -> None:
        for run, ((saga, fate), ending) in enumerate(zip(self._runs, self._endings, strict=True)):
            self._facts["scheduled runs" if saga == "sweep" else "runs"] += 1
            if saga == "sweep" and not self._started[run]:
                self._violate("scheduled time has no run", next(islice(self._scheduled, run - self._sent, None)))
                continue
            if not self._started[run] or not ending:
                self._violate("run never ended" if self._started[run] else "run lost", run)
                continue
            self._facts["completed" if ending == "completed" else f"compensated after {ending}"] += 1
            # Only a trip has a timeout, which faults can make it miss. An expired command is answered with an error.
            if ending != _ENDING_OF.get(fate, "completed"):
                if saga != "trip" or ending not in ("timeout", "error"):
                    self._violate("wrong ending", f"{run}: {fate} {saga}, {ending}")
            for slot, step in enumerate(STEPS, run * len(STEPS)):
                self._judge_step(slot, wanted=ending == "completed" and step in _STEPS_OF[saga])

    def judge_topics(self) -> None:
        for line in self._lines("dead"):
            self._violate("dead letter", line.strip()[:600])
        for line in self._lines("left"):
            self._violate(_LEFT.get(line.split()[0], "services did not answer"), line.strip())
        for topic, replicas in map(str.split, self._lines("replicas")):
            if int(replicas) < 3:
                self._violate("topic with too few replicas", topic)

    def _enter(self, action: str, slot: int, id: int) -> bool:
        """Whether it is a repeat."""
        ids = self._done if action == "do" else self._undone
        before, ids[slot] = ids[slot], ids[slot] or id
        if before not in (0, id):
            self._violate("effect done twice" if action == "do" else "effect undone twice", _name(slot))
        return before == id

    def _judge_step(self, slot: int, wanted: bool) -> None:
        done, undone = self._done[slot], self._undone[slot]
        if wanted and (not done or undone):
            self._violate("effect missing from a completed run", _name(slot))
        elif not wanted and done and (not undone or self._named[slot] not in (0, done)):
            self._violate("effect left", _name(slot))
        elif undone and not done and STEPS[slot % len(STEPS)] == "pay":
            self._violate("refund without a payment", _name(slot))

    def _judge_account(self, account: str, chain: array[int], audit: int) -> None:
        balance = 0
        for serial, (key, amount, stated) in enumerate(zip(chain[::3], chain[1::3], chain[2::3], strict=True), 1):
            balance += amount
            if not key or stated != balance:
                return self._violate("keyed state lost or invented a change", f"{account} at {serial}")
        if 3 * audit != len(chain):
            self._violate("account not audited last", account)
        self._facts["changes to keyed state"] += len(chain) // 3

    def _judge_lock(self, account: str, chain: array[int]) -> None:
        """A rental reads its till, pays and may be refunded, all under the lock. No other run may come in between."""
        spells = [run for run, _ in groupby(chain[::3])]
        if len(spells) != len(set(spells)):
            self._violate("key had two holders", account)

    def _scheduled_times(self) -> Iterator[str]:
        """The ProcessIds that must have a run. A time at which its schedule was being set or removed may have one."""
        seen = {key for key, _, _ in self._events("sweep")}
        for name, *moments in map(str.split, self._lines("schedules.ledger")):
            earliest, since, until, latest = map(float, moments)
            for time in range(60 * (int(earliest) // 60 + 1), int(latest) + _MOST_SKEW + 1, 60):
                key = f"{name}@{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
                if since < time <= until or key in seen:
                    yield key

    def _run(self, key: str) -> int | None:
        if key.isdecimal() and int(key) < self._sent:
            return int(key)
        if key in self._scheduled:
            return self._scheduled[key]
        self._violate("run that nobody started", key)
        return None

    def _events(self, service: str) -> Iterator[list[str]]:
        return (line.split("\t") for line in self._lines(f"{service}.events"))

    def _lines(self, name: str) -> Iterator[str]:
        with (self._folder / name).open() as file:
            yield from file


def _name(slot: int) -> str:
    return f"{slot // len(STEPS)} {STEPS[slot % len(STEPS)]}"
