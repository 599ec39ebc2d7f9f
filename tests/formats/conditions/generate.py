"""`python -m tests.formats.conditions.generate FOLDER` wrote `log.jsonl` and `shown.json`, with release 0.1.0.

They are never written again.
"""

import json
import logging
import sys
from pathlib import Path

from sagabus.testing import Sandbox
from tests.formats import fixture
from tests.formats.conditions import plots
from tests.formats.conditions import services as s


def generate(folder):
    s.world.broken, s.world.effects = True, []
    with Sandbox(*s.deployment("first"), partitions=fixture.PARTITIONS) as box:
        box.wait(plots.begin(box.client, plots.EARLY))
        box.deploy(*s.deployment("broken"))
        box.advance(s.OVERDUE + 1)
        box.wait(plots.reach_every_condition(box.client))
        box.advance(1)
        shown = {"runs": box.wait(plots.show_all(box.client)), "effects": s.world.effects}
        (folder / "shown.json").write_text(json.dumps(shown, separators=(",", ":")) + "\n")
        fixture.save(box, log := folder / "log.jsonl")
    # The replies to all those questions would be most of the file, and no service reads them.
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(line for line in lines if not json.loads(line).get("topic", "").endswith(".replies")))


if __name__ == "__main__":
    logging.disable()
    generate(Path(sys.argv[1]))
