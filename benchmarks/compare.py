"""Measures sagabus beside its peers, its own plain cases and its release, and prints each ratio beside its target.

A machine's speed drifts, so the cases take turns, in reverse order in every other round. Compare figures only within
one run. Within a round every system is given the same arrival times. This process only takes notes: what it measures
is installed into benchmarks/.peers, and runs from there.
"""

import argparse
import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import builds, report
from benchmarks.cases import CASES, DEFAULT, Case, choose
from benchmarks.common import Json, add_size_options, positive
from benchmarks.peers import install
from benchmarks.shared_broker import shared_broker

OURS = {"checkout": builds.checkout, "released": builds.released}


def provide(venv: str, base: str) -> Path:
    """Installs what the cases of this venv need, and returns their interpreter."""
    if venv in OURS:
        return OURS[venv](base)
    install.SERVERS[venv]()
    return install.python(base)


def command_of(case: Case, python: Path, args: argparse.Namespace, round: int) -> list[str]:
    module, *arguments = case.script
    command = [str(python), "-m", f"benchmarks.{module}", *arguments, f"--scale={args.scale}"]
    if case.fastest is not None:
        rates = [str(rate) for rate in args.rates if rate <= case.fastest]
        command += [f"--seed={round}", f"--seconds={args.seconds}", "--rates", *rates]
    return command


def measure(command: Sequence[str], popen: dict[str, Any]) -> Json:
    os.sync()  # so that no case waits for the disk to take what the one before it wrote
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        # In a session of its own it gets one signal, ours, and a second cannot interrupt it while it stops its servers.
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, start_new_session=True, **popen) as process:
            try:
                output, _ = process.communicate()
            finally:
                process.terminate()
                process.wait()
        log.seek(0)
        sys.stderr.writelines(line for line in log if '"level": "info"' not in line)
    if process.returncode or not output.strip():
        sys.exit(f"This gave no result (status {process.returncode}): {' '.join(command)}")
    result: Json = json.loads(output.splitlines()[-1])
    return result


def run_rounds(args: argparse.Namespace, pythons: dict[str, Path], popen: dict[str, Any]) -> dict[str, list[Json]]:
    results: dict[str, list[Json]] = {name: [] for name in args.cases}
    began = time.monotonic()

    def note(text: str) -> None:
        print(f"{time.monotonic() - began:4.0f} s  {text}", file=sys.stderr)

    def run(case: Case, round: int) -> Json:
        command = command_of(case, pythons[case.venv], args, round)
        if case.fsync is None:
            return measure(command, popen)
        with broker.lend(case.fsync) as option:
            return measure([*command, *option], popen)

    with contextlib.ExitStack() as stack:
        if borrowers := [CASES[name] for name in args.cases if CASES[name].fsync is not None]:
            broker = stack.enter_context(shared_broker())
            run(Case("", borrowers[0].venv, ("single", "warm-up"), fsync=False), round=0)
            note("the broker is warm")
        for round in range(1, args.rounds + 1):
            for name in args.cases if round % 2 else reversed(args.cases):
                results[name].append(result := run(CASES[name], round))
                note(f"round {round} of {args.rounds}, {name}: {result['runs_per_s']:,.0f} runs a second")
    return results


def compare(args: argparse.Namespace) -> Json:
    """Prints the tables, and returns what `--json` writes."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind as on Ctrl-C, so that servers stop
    with builds.apart() as popen:
        try:
            setting = {"machine": f"{os.cpu_count()} {platform.machine()} cores"}
            setting["python"] = install.interpreter(args.python)
            venvs = dict.fromkeys(CASES[name].venv for name in args.cases)
            pythons = {venv: provide(venv, args.python) for venv in venvs}
            setting |= {venv: builds.describe(pythons[venv], popen) for venv in OURS if venv in pythons}
        except install.UnavailableError as error:
            sys.exit(f"{error} To leave a system out, give --only.")
        rounds = run_rounds(args, pythons, popen)
    setting |= {CASES[name].venv: rounds[name][0]["version"] for name in rounds if CASES[name].venv not in OURS}
    setting["rounds"] = f"medians of {args.rounds}, with {args.seconds:g} s at each rate, at scale {args.scale:g}"
    summary = report.summarise(rounds)
    print(*(f"{name:<9} {text}" for name, text in setting.items()), "", report.tables(summary), sep="\n", flush=True)
    everything = {"setting": setting, **summary, "rounds": rounds}
    if args.json:
        args.json.write_text(json.dumps(everything, indent=2) + "\n")
    return everything


def options(description: str | None) -> argparse.ArgumentParser:
    groups: dict[str, list[str]] = {}
    for name, case in CASES.items():
        groups.setdefault(case.group + ("" if name in DEFAULT else " (not by default)"), []).append(name)
    epilog = "\n".join(["groups and their cases:", *(f"  {group}: {' '.join(groups[group])}" for group in groups)])
    parser = argparse.ArgumentParser(
        description=description, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", nargs="+", default=list(DEFAULT), metavar="NAME", help="cases, groups, or patterns: 'sagabus-re*'")
    add("--also", nargs="+", default=[], metavar="NAME", help="the same, added to the default")
    add("--rounds", type=positive, default=3, help="default 3")
    add_size_options(parser, rates=(100, 250, 1000))
    builds.add_python_option(parser)
    add("--json", type=Path, metavar="FILE", help="also write the medians, the targets and every round there")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    args = parser.parse_args()
    if args.json and not args.json.parent.is_dir():  # better now than after twenty minutes
        parser.error(f"--json: there is no folder {args.json.parent}")
    try:
        args.cases = choose([*args.only, *args.also])
    except ValueError as error:
        parser.error(str(error))
    return args


if __name__ == "__main__":
    compare(parse(options(__doc__)))
