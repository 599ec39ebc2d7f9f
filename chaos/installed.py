"""`python -m chaos.installed`: chaos or the soak on this checkout as pip installs it, which is compiled."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import builds

_ROOT = Path(__file__).parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m chaos.installed", description="Other options go to chaos, or to the soak.", allow_abbrev=False
    )
    builds.add_python_option(parser)
    parser.add_argument("--soak", action="store_true", help="run chaos.soak")
    parser.add_argument("--dir", type=Path, help="as for chaos")
    options, others = parser.parse_known_args()
    if options.dir:
        others += ["--dir", str(options.dir.absolute())]
    python = builds.checkout(options.python)
    with builds.apart() as popen:
        # Copies, since workers that restart would import whatever the checkout has become.
        for package in "chaos", "tests/support":
            shutil.copytree(_ROOT / package, Path(popen["cwd"], package))
        print(builds.describe(python, popen), flush=True)
        return subprocess.call([python, "-m", "chaos.soak" if options.soak else "chaos", *others], **popen)


if __name__ == "__main__":
    sys.exit(main())
