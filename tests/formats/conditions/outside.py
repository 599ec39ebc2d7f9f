"""The world of real processes: a folder, with the effects, whether it is broken, and how far the clocks are behind.

Timers are long, so that none fires before the upgrade however slow the machine is. Every process begins with its clock
set back by more than they add up to, and the test moves the clocks on in place of waiting.
"""

import json
import time

from tests.formats.conditions import services as s

_real_time = time.time


class Outside:
    def __init__(self, folder):
        self._flag, self._journal, self._behind = folder / "broken", folder / "effects", folder / "behind"

    def create(self):
        self.broken = True
        self._journal.touch()
        self._behind.write_text(str(2 * (s.OVERDUE + s.SOON + s.BACKOFF)))
        return self

    @property
    def broken(self):
        return self._flag.exists()

    @broken.setter
    def broken(self, broken):
        self._flag.touch() if broken else self._flag.unlink()

    @property
    def effects(self):
        return [json.loads(line) for line in self._journal.read_text().splitlines()]

    def record(self, plot, effect):
        with self._journal.open("a") as journal:
            journal.write(json.dumps([plot, effect]) + "\n")

    def time(self):
        return _real_time() - int(self._behind.read_text())

    async def advance(self, seconds):
        """A process notices when its next input comes, and the plots keep asking."""
        (draft := self._behind.with_suffix(".new")).write_text(str(int(self._behind.read_text()) - seconds))
        draft.replace(self._behind)
