"""Random schedules over random plans: `python -m tests.simulation.sweep --plans 5000` makes 100,000."""

import argparse
import sys
from collections import Counter

from sagabus.testing import simulate
from tests.simulation.contended import Contended
from tests.simulation.plans import Maker, random_definitions, vault_balances

SCHEDULES_PER_PLAN = 20


def try_plan(plan, seed=None, tears=False, contended=False, standbys=False):
    numbers = range(plan * SCHEDULES_PER_PLAN, (plan + 1) * SCHEDULES_PER_PLAN)
    seeds = seed if seed is not None else [f"s{number}" for number in numbers] if standbys else numbers
    definitions = random_definitions(plan, Contended if contended else Maker)
    # Not for every plan, since a schedule's runs come on top of the others.
    later = contended and plan % 3 == 0
    return simulate(*definitions, invariant=vault_balances, seed=seeds, tears=tears, later=later)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--plans", type=int, default=100)
    parser.add_argument("--seed", help="repeat one schedule of the first plan")
    parser.add_argument("--tears", action="store_true", help="also tear transactions")
    parser.add_argument("--contended", action="store_true", help="with locks, correlation, schedules and limits")
    parser.add_argument("--standbys", action="store_true", help="with second processes, and trouble for their standbys")
    args = parser.parse_args()
    schedules, findings, statuses, situations = 0, 0, Counter(), Counter()
    for plan in range(args.first, args.first + (1 if args.seed else args.plans)):
        report = try_plan(plan, args.seed, args.tears, args.contended, args.standbys)
        schedules += report.schedules
        statuses += report.statuses
        situations += report.situations
        if report.finding:
            findings += 1
            print(f"Plan {plan}: {report}\n", flush=True)
    print(f"{schedules:,} schedules, {findings} findings. Runs: {dict(statuses)}")
    print(*(f"{count:10,} {name}" for name, count in sorted(situations.items())), sep="\n")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
