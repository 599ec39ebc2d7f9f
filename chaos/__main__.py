"""`python -m chaos`."""

import argparse
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import uvloop

from chaos.faults import FAULTS, schedule
from chaos.trial import Result, Trial


def main() -> int:
    options = _parse()
    root = (options.dir or Path(tempfile.mkdtemp(prefix="sagabus-chaos-"))).absolute()
    results = []
    for seed in options.seed:
        folder = root / f"seed-{seed}"
        folder.mkdir(parents=True)
        print(f"Seed {seed}: starting three brokers and four workers in {folder}", flush=True)
        faults = schedule(seed, options.faults, options.only)
        try:
            result = uvloop.run(Trial(folder, seed, options.runs, faults, 60 * options.minutes).run())
        except Exception as error:  # hours of other seeds are still worth having
            traceback.print_exc()
            result = Result()
            result.verdict.violate("trial broke off, and was not checked", repr(error))
        results.append(result)
        _summarise(f"Seed {seed}", [result])
        if (result.verdict.facts["runs"], result.faults.total()) != (options.runs, options.faults):
            print(f"  That is short of the {options.runs:,} runs and {options.faults} faults asked for.")
        if result.verdict.violations:
            print(f"  The history and the logs are in {folder}.")
        elif not options.dir:
            shutil.rmtree(folder)
    if len(results) > 1:
        _summarise("All seeds", results)
    if not any(root.iterdir()):
        root.rmdir()
    return any(result.verdict.violations for result in results)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m chaos", description="Run sagas on three brokers under seeded faults.")
    parser.add_argument("--seed", type=int, nargs="+", default=[1], help="each gets a new cluster (default: 1)")
    parser.add_argument("--runs", type=int, default=20_000, help="for each seed (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=len(FAULTS), help="for each seed (default: one of each kind)")
    parser.add_argument("--minutes", type=float, default=60, help="then a seed begins no more (default: %(default)s)")
    parser.add_argument(
        "--only", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="KIND", help=f"of: {', '.join(FAULTS)}"
    )
    parser.add_argument("--dir", type=Path, help="keep everything here (default: only after a violation)")
    options = parser.parse_args()
    if options.runs < 1 or options.faults < 0 or options.minutes <= 0:
        parser.error("--runs and --minutes must be positive, and --faults not negative")
    if options.dir and any((options.dir / f"seed-{seed}").exists() for seed in options.seed):
        parser.error(f"{options.dir} already holds one of these seeds; choose another --dir")
    if not shutil.which("kcat"):
        parser.error("the checker reads the topics with kcat; install it")
    return options


def _summarise(title: str, results: list[Result]) -> None:
    facts = sum((result.verdict.facts for result in results), Counter[str]())
    faults = sum((result.faults for result in results), Counter[str]())
    violations = sum((result.verdict.violations for result in results), Counter[str]())
    seconds = sum(result.seconds for result in results)
    print(f"{title}: {facts['runs']:,} runs, {faults.total()} faults, {violations.total()} violations, {seconds:.0f} s")
    for name, count in (*sorted(faults.items()), *sorted(facts.items())):
        print(f"  {count:>11,}  {name}")
    for rule, count in violations.items():
        examples = [example for result in results for example in result.verdict.examples.get(rule, ())]
        print(f"  VIOLATION, {count:,} times: {rule}. Such as: {'; '.join(examples)}")


if __name__ == "__main__":
    sys.exit(main())
