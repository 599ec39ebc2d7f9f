"""Random schedules over random plans: `python -m tests.simulation.sweep --plans 5000` makes 100,000."""

import argparse
import sys
from collections import Counter

from sagabus.testing import simulate
from tests.simulation.plans import random_definitions, vault_balances

SCHEDULES_PER_PLAN = 20


def try_plan(plan, seed=None, tears=False):
    seeds = range(plan * SCHEDULES_PER_PLAN, (plan + 1) * SCHEDULES_PER_PLAN) if seed is None else seed
    return simulate(*random_definitions(plan), invariant=vault_balances, seed=seeds, tears=tears)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--plans", type=int, default=100)
    parser.add_argument("--seed", help="repeat one schedule of the first plan")
    parser.add_argument("--tears", action="store_true", help="also tear transactions")
    args = parser.parse_args()
    schedules, findings, statuses = 0, 0, Counter()
    for plan in range(args.first, args.first + (1 if args.seed else args.plans)):
        report = try_plan(plan, args.seed, args.tears)
        schedules += report.schedules
        statuses += report.statuses
        if report.finding:
            findings += 1
            print(f"Plan {plan}: {report}\n", flush=True)
    print(f"{schedules:,} schedules, {findings} findings. Runs: {dict(statuses)}")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
