"""Runs the order workload on sagabus and its peers, and prints medians and ratios.

A machine's speed drifts, so the systems take turns within each round. Compare figures only within one run.
The peers sync every write to disk and Kafka by default does not: throughput is compared with sagabus-fsync,
and the latency of one run at a time with sagabus-default-flush.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import Json, positive
from benchmarks.peers import install

FIGURES = ("sagas_per_s", "p50_ms", "p99_ms")
COUNTS = ("sagas", "warmup", "latency-sagas")


@dataclass(frozen=True)
class System:
    product: str
    variant: str

    @property
    def name(self) -> str:
        return f"{self.product}-{self.variant}"

    def prepare(self) -> list[str]:
        """Installs what it needs, and returns the command that measures it."""
        if self.product == "sagabus":
            return [sys.executable, "-m", "benchmarks.sagabus_order", "--variant", self.variant]
        install.SERVERS[self.product]()
        return [str(install.python()), "-m", f"benchmarks.peers.{self.product}_order", "--variant", self.variant]


FSYNC, DEFAULT_FLUSH = System("sagabus", "fsync"), System("sagabus", "default-flush")
DEFAULT = (FSYNC, System("restate", "remote"), System("restate", "local"), System("dbos", "local"), DEFAULT_FLUSH)
SYSTEMS = {
    system.name: system
    for system in (*DEFAULT, System("temporal", "remote"), System("temporal", "local"), System("sagabus", "dev-broker"))
}


def prepare(names: Sequence[str]) -> dict[str, list[str]]:
    commands = {}
    for name in names:
        try:
            commands[name] = SYSTEMS[name].prepare()
        except install.UnavailableError as error:
            sys.exit(f"Cannot run {name}: {error} Or leave it out with --systems.")
    return commands


def measure(name: str, command: Sequence[str]) -> Json:
    # In a session of its own it gets one signal, ours, and a second cannot interrupt it while it stops its servers.
    with subprocess.Popen(command, cwd=install.ROOT, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            output, _ = process.communicate()
        finally:
            process.terminate()
            process.wait()
    if process.returncode or not output.strip():
        sys.exit(f"{name} gave no result (status {process.returncode}). To run it alone: {' '.join(command)}")
    result: Json = json.loads(output.splitlines()[-1])
    return result


def run_rounds(commands: dict[str, list[str]], rounds: int, options: Sequence[str]) -> dict[str, list[Json]]:
    results: dict[str, list[Json]] = {name: [] for name in commands}
    for number in range(1, rounds + 1):
        for name, command in commands.items():
            result = measure(name, [*command, *options])
            results[name].append(result)
            print(f"round {number} of {rounds}, {name}: {result['sagas_per_s']} runs/s", file=sys.stderr)
    return results


def summarise(results: dict[str, list[Json]]) -> dict[str, Json]:
    """Medians, and for each peer sagabus's figure divided by the peer's."""
    summary = {
        name: {figure: statistics.median(result[figure] for result in rounds) for figure in FIGURES}
        for name, rounds in results.items()
    }
    peers = [row for name, row in summary.items() if SYSTEMS[name].product != "sagabus"]
    for ours, figure, ratio in (FSYNC, "sagas_per_s", "throughput_ratio"), (DEFAULT_FLUSH, "p50_ms", "p50_ratio"):
        if ours.name in summary:
            for row in peers:
                row[ratio] = summary[ours.name][figure] / row[figure]
    return summary


def table(summary: dict[str, Json]) -> str:
    line = "{:<22} {:>8} {:>8} {:>8} {:>15} {:>12}".format
    lines = [line("medians", "runs/s", "p50 ms", "p99 ms", "sagabus runs/s", "sagabus p50")]
    for name, row in summary.items():
        ratios = (f"{row[ratio]:.2f}x" if ratio in row else "" for ratio in ("throughput_ratio", "p50_ratio"))
        lines.append(line(name, *(f"{row[figure]:.1f}" for figure in FIGURES), *ratios).rstrip())
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--systems",
        nargs="+",
        choices=SYSTEMS,
        default=[system.name for system in DEFAULT],
        metavar="NAME",
        help=f"of {', '.join(SYSTEMS)}; default: all but the development servers of sagabus and Temporal",
    )
    parser.add_argument("--rounds", type=positive, default=3, help="default 3")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round and the summary there")
    for count in COUNTS:
        parser.add_argument(f"--{count}", dest=count, type=positive, metavar="N", help="default: each system's own")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    options = [f"--{count}={value}" for count in COUNTS if (value := getattr(args, count))]
    results = run_rounds(prepare(args.systems), args.rounds, options)
    summary = summarise(results)
    print(table(summary))
    if args.json:
        machine = {"arch": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
        args.json.write_text(json.dumps({"machine": machine, "summary": summary, "rounds": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
