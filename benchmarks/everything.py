"""The comparison, the targets and the wide sweep, one after another. It redraws the README's chart."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import chart
from benchmarks.compare import DEFAULT
from benchmarks.rig import ROOT

LABELS = {
    "sagabus-fsync": "sagabus, remote steps",
    "restate-remote": "Restate, remote steps",
    "restate-local": "Restate, in-process steps",
    "dbos-local": "DBOS, in-process steps",
    "temporal-local": "Temporal dev, in-process",
}


def run(module: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *arguments], cwd=ROOT, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--temporal", action="store_true", help="include Temporal, whose server needs micromamba")
    args = parser.parse_args()
    systems = [system.name for system in DEFAULT] + ["temporal-local"] * args.temporal
    with tempfile.TemporaryDirectory() as folder:
        run("compare", "--systems", *systems, "--json", f"{folder}/compared.json")
        summary = json.loads(Path(folder, "compared.json").read_text())["summary"]
    rates = {label: summary[name]["sagas_per_s"] for name, label in LABELS.items() if name in summary}
    title = "Three-step sagas a second on 2 cores, every write synced to disk"
    (ROOT / "docs" / "throughput.svg").write_text(chart.draw(title, rates, LABELS["sagabus-fsync"]))
    run("targets")
    run("sweep")


if __name__ == "__main__":
    main()
