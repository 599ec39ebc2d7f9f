"""A short trial on three real brokers; then each violation is planted in its history, and must be found."""

import re
import shutil
import subprocess
import sys

import pytest

from chaos.checker import check
from chaos.faults import FAULTS, schedule
from chaos.soak import is_flat
from tests.support import require
from tests.support.processes import ROOT

KINDS = ["kill-worker", "pause-worker", "lose-commit-reply", "skew-clock", "compact", "kill-transaction-coordinator"]
HISTORY = ["*.events", "*.ledger", "dead", "left", "replicas"]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def trial(java, tmp_path_factory):
    require("kcat")
    folder = tmp_path_factory.mktemp("chaos")
    command = [sys.executable, "-m", "chaos", "--runs", "3000", "--faults", "6", "--dir", folder, "--only", *KINDS]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True), folder / "seed-1"


def test_no_run_is_lost_or_ended_twice_under_faults(trial):
    done, folder = trial
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Seed 1: 3,000 runs, 6 faults, 0 violations" in done.stdout
    facts = check(folder, pauses=1).facts
    for name in "child runs", "compensated after failure", "calls repeated under one key", "waits for a lock":
        assert facts[name] > 10, name


def first_run(folder, start, type):
    started = {line.split()[0] for line in (folder / "starts.ledger").open() if line.endswith(f" {start}\n")}
    events = (line.split("\t") for line in (folder / f"{start.split()[0]}.events").open())
    return next(key for key, found, _ in events if key in started and found == type)


def add_a_scheduled_run(folder):
    """The trial may be too short to meet a full minute."""
    lines = {
        "schedules.ledger": "early 1 2 100 101\n",
        "sweep.events": f"{TIME}\tsagabus.started\t{{}}\n{TIME}\tsagabus.completed\t{{}}\n",
        "depot.ledger": f"do {TIME} tidy a-key\n",
    }
    for name, text in lines.items():
        with (folder / name).open("a") as file:
            file.write(text)


TIME = "early@1970-01-01T00:01:00Z"
# Runs that are named so below.
RUNS = {
    "GOOD": ("transfer fine", "sagabus.completed"),
    "BAD": ("trip refused", "sagabus.compensated"),
    "RENTED": ("rental fine", "sagabus.completed"),
    "RETURNED": ("rental refused", "sagabus.compensated"),
}
# The rule, the file, the lines to change, and into what.
PLANTED = [
    ("run lost", "transfer.events", r"GOOD\t.*\n", ""),
    ("run never ended", "transfer.events", r"GOOD\tsagabus.completed.*\n", ""),
    ("run started twice", "transfer.events", r"GOOD\tsagabus.started.*\n", r"\g<0>\g<0>"),
    ("run ended twice", "transfer.events", r"GOOD\tsagabus.completed.*\n", r"\g<0>\g<0>"),
    ("run that nobody started", "transfer.events", r"GOOD(\tsagabus.started.*\n)", r"\g<0>999999\1"),
    ("wrong ending", "starts.ledger", r"(GOOD transfer) fine", r"\1 refused"),
    ("wrong ending", "starts.ledger", r"(GOOD transfer) fine", r"\1 fatal"),
    ("child never ended", "parcel.events", r".*\tsagabus.completed.*\n", ""),
    ("child started or ended twice", "parcel.events", r".*\tsagabus.completed.*\n", r"\g<0>\g<0>"),
    ("effect done twice", "depot.ledger", r"(do GOOD goods) .*\n", r"\g<0>\1 another-key\n"),
    ("effect undone twice", "depot.ledger", r"(undo BAD room \S+) .*\n", r"\g<0>\1 another-key\n"),
    ("effect left", "depot.ledger", r"undo BAD room .*\n", ""),
    ("effect left", "depot.ledger", r"undo BAD box .*\n", ""),
    ("effect left", "depot.ledger", r"(undo BAD room) \S+", r"\1 another-key"),
    ("effect left", "bank.events", r".*\tbank.refunded.*\n", ""),
    ("effect missing from a completed run", "depot.ledger", r"do GOOD .*\n", ""),
    ("effect missing from a completed run", "depot.ledger", r"do (GOOD .*)\n", r"\g<0>undo \1 a-key\n"),
    ("command ran after its compensation", "depot.ledger", r"un(do BAD room \S+) .*\n", r"\g<0>\1\n\1\n"),
    (
        "refund without a payment",
        "bank.events",
        r"BAD\tbank.declined.*",
        r'BAD\tbank.refunded\t{"account":"x","serial":1,"amount":0,"balance":0}',
    ),
    ("keyed state forked", "bank.events", r"(GOOD\tbank.paid.*:)\d+}\n", r"\g<0>\g<1>-1}\n"),
    ("keyed state lost or invented a change", "bank.events", r"(GOOD\tbank.paid.*:)\d+}", r"\g<1>-1}"),
    ("account not audited last", "bank.events", r".*\tbank.audited.*\n", ""),
    ("key stayed held", "left", r"\Z", "key till-1 of run 1\n"),
    ("event reached the wrong run", "depot.ledger", r"(got RENTED contract) .*", r"\1 RETURNED"),
    ("event reached no run", "left", r"\Z", "event contract-1\n"),
    ("run never ended", "rental.events", r"RENTED\tsagabus.completed.*\n", ""),
    ("effect left", "depot.ledger", r"undo RETURNED contract .*\n", ""),
    ("effect undone twice", "depot.ledger", r"(undo RETURNED contract \S+) .*\n", r"\g<0>\1 another-key\n"),
    ("effect done twice", "depot.ledger", r"(do RENTED permit) .*\n", r"\g<0>\1 another-key\n"),
    ("effect left", "depot.ledger", r"undo RETURNED permit .*\n", ""),
    ("effect left", "depot.ledger", r"(undo RETURNED permit) \S+", r"\1 another-key"),
    ("effect missing from a completed run", "depot.ledger", r"do RENTED permit .*\n", ""),
    ("scheduled time has no run", "sweep.events", rf"{TIME}.*\n", ""),
    ("run started twice", "sweep.events", rf"{TIME}\tsagabus.started.*\n", r"\g<0>\g<0>"),
    ("run never ended", "sweep.events", rf"{TIME}\tsagabus.completed.*\n", ""),
    ("run that nobody started", "sweep.events", r"(early@.*):01:(.*\n)", r"\g<0>\1:05:\2"),
    ("effect done twice", "depot.ledger", rf"(do {TIME} tidy) .*\n", r"\g<0>\1 another-key\n"),
    ("removed schedule came back", "left", r"\Z", "schedule early\n"),
    ("services did not answer", "left", r"\Z", "unknown\n"),
    ("dead letter", "dead", r"\Z", "chaos.bank.dead 1\n"),
    ("topic with too few replicas", "replicas", r"(chaos.bank.state) 3", r"\1 1"),
]


@pytest.fixture
def history(trial, tmp_path):
    for path in (path for each in HISTORY for path in trial[1].glob(each)):
        shutil.copy(path, tmp_path)
    add_a_scheduled_run(tmp_path)
    return tmp_path


@pytest.mark.parametrize(("rule", "file", "pattern", "replacement"), PLANTED, ids=[each[0] for each in PLANTED])
def test_the_checker_finds_a_planted_violation(history, rule, file, pattern, replacement):
    assert rule not in check(history, pauses=1).violations
    for name in (name for name in RUNS if name in pattern + replacement):
        run = first_run(history, *RUNS[name])
        pattern, replacement = pattern.replace(name, run), replacement.replace(name, run)
    (history / file).write_text(re.sub(f"(?m)^{pattern}", replacement, (history / file).read_text()))
    assert rule in check(history, pauses=1).violations


def test_the_checker_finds_two_holders_of_a_key_though_the_balance_is_right(history):
    def violations_after_readings_by(*runs):
        entry = '{}\tbank.audited\t{{"account":"till-x","serial":{},"amount":0,"balance":0}}\n'
        (history / "bank.events").write_text(real + "".join(entry.format(run, n) for n, run in enumerate(runs, 1)))
        return set(check(history, pauses=1).violations)

    real = (history / "bank.events").read_text()
    assert violations_after_readings_by(1, 1, 2, "final") == set()
    assert violations_after_readings_by(1, 2, 1, "final") == {"key had two holders"}


def test_the_checker_imports_nothing_of_sagabus():
    code = "import sys, chaos.checker, chaos.history; sys.exit('sagabus' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_seed_fixes_the_faults_and_every_kind_comes_first():
    drawn = schedule(7, 200, list(FAULTS))
    assert drawn == schedule(7, 200, list(FAULTS)) != schedule(8, 200, list(FAULTS))
    assert (len(drawn), set(drawn[: len(FAULTS)])) == (200, set(FAULTS))


def test_the_soak_tells_a_leak_from_a_sawtooth():
    assert is_flat([min(time, 50 + time % 20) * 2**20 for time in range(240)], 0.02)
    assert not is_flat([(80 + time // 20) * 2**20 for time in range(240)], 0.02)
