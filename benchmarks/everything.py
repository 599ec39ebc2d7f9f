"""The comparison with DBOS too, then the targets, the wide sweep and business keys. It redraws the README's chart."""

import subprocess

from benchmarks import builds, chart, compare
from benchmarks.cases import choose
from benchmarks.common import scaled
from benchmarks.peers.install import ROOT

LABELS = {
    "sagabus-remote-fsync": "sagabus, remote steps",
    "sagabus-local-fsync": "sagabus, in-process steps",
    "restate-remote-fsync": "Restate, remote steps",
    "restate-local-fsync": "Restate, in-process steps",
    "dbos-local-fsync": "DBOS, in-process steps",
    "temporal-local-fsync": "Temporal dev, in-process",
}


def main() -> None:
    parser = compare.options(__doc__)
    parser.add_argument("--temporal", action="store_true", help="include Temporal, whose server needs micromamba")
    args = compare.parse(parser)
    args.cases = choose([*args.cases, *(name for name in LABELS if args.temporal or "temporal" not in name)])
    medians = compare.compare(args)["medians"]
    rates = {label: medians[name]["runs_per_s"] for name, label in LABELS.items() if name in medians}
    title = "Three-step sagas a second on 2 cores, every write synced to disk"
    (ROOT / "docs" / "throughput.svg").write_text(chart.draw(title, rates, "sagabus"))
    python = builds.checkout(args.python)
    targets = ["benchmarks.targets", f"--rounds={args.rounds}", f"--runs={scaled(24_000, args.scale)}"]
    keys = ["benchmarks.keys", f"--rounds={args.rounds}", f"--scale={args.scale}"]
    with builds.apart() as popen:
        for script in targets, ["benchmarks.sweep", f"--scale={args.scale}"], keys:
            subprocess.run([python, "-m", *script], check=True, **popen)


if __name__ == "__main__":
    main()
