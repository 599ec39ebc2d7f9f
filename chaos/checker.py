"""Judging a history: the topics as chaos/history.py wrote them down, and the ledgers. It uses nothing of sagabus.

Files are read line by line into flat arrays, of about 150 bytes for each run. Ids are kept as their 64-bit hashes.
"""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

STEPS = ("goods", "seat", "room", "box", "pay")
_STEPS_OF = {"transfer": {"pay", "goods"}, "trip": {"seat", "room", "box", "pay"}}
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
                        self._violate("run started twice", run)
                    self._started[run] = 1
                elif type in _ENDINGS:
                    if self._endings[run]:
                        self._violate("run ended twice", run)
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
        """The depot is an outside system that honours idempotency keys, so a repeat under one key has no effect."""
        late = []
        for action, key, step, original, *own in map(str.split, self._lines("depot.ledger")):
            if (run := self._run(key)) is None:
                continue
            slot = run * len(STEPS) + STEPS.index(step)
            if action == "do" and self._undone[slot]:
                late.append(f"{run} {step}")
            if action == "undo":
                self._named[slot] = hash(original)
            repeated = self._enter(action, slot, hash(own[0] if own else original))
            self._facts["calls repeated under one key" if repeated else "calls to the depot"] += 1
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
                audits[account] = max(audits[account], serial)
            elif (run := self._run(key)) is not None:
                slot = run * len(STEPS) + STEPS.index("pay")
                self._enter("do" if type == "bank.paid" else "undo", slot, hash((account, serial)))
        for account, chain in chains.items():
            self._judge_account(account, chain, audits[account])

    def judge_runs(self) -> None:
        for run, ((saga, fate), ending) in enumerate(zip(self._runs, self._endings, strict=True)):
            self._facts["runs"] += 1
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

    def _run(self, key: str) -> int | None:
        if key.isdecimal() and int(key) < len(self._runs):
            return int(key)
        self._violate("run that nobody started", key)
        return None

    def _events(self, service: str) -> Iterator[list[str]]:
        return (line.split("\t") for line in self._lines(f"{service}.events"))

    def _lines(self, name: str) -> Iterator[str]:
        with (self._folder / name).open() as file:
            yield from file


def _name(slot: int) -> str:
    return f"{slot // len(STEPS)} {STEPS[slot % len(STEPS)]}"
