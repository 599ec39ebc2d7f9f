"""Tearing or failing the transactions of a sandbox."""

import contextlib
import math
from unittest.mock import patch

from sagabus.errors import Unavailable
from sagabus.log.memory.log import MemoryReader, MemoryWriter


@contextlib.contextmanager
def tear(box, aborted, then_behind_on=None):
    """The next commit that sends something and writes to the topic `aborted` loses that topic, and fails.

    From then until the block ends, nobody is given the records of the topic `then_behind_on`.
    """
    write, fetch, torn, waiting = MemoryWriter.write, MemoryReader._fetch, [], set()

    async def tearing(self, records):
        kept = {name: each for name, each in records.items() if name[0] != f"sagabus.{aborted}"}
        if torn or not self.id or not kept or len(kept) == len(records):
            return await write(self, records)
        torn.append(aborted)
        await write(self, kept)
        raise Unavailable("The coordinator is gone.")

    def lagging(self, name):
        if torn and name[0] == f"sagabus.{then_behind_on}":
            waiting.add(name)
            return ()
        return fetch(self, name)

    with patch.object(MemoryWriter, "write", tearing), patch.object(MemoryReader, "_fetch", lagging):
        yield
    assert torn, f"No commit wrote to {aborted}."
    for name in waiting:
        box.cluster.partitions[name].announce()
    box.advance()


@contextlib.contextmanager
def unwritable(box, topic, times=math.inf):
    """Commits that write to the topic fail, that often or until the block ends."""
    produce, failed = MemoryWriter._produce, []

    def failing(self, records):
        if self.id and len(failed) < times and any(name == f"sagabus.{topic}" for name, _ in records):
            failed.append(topic)
            raise Unavailable(f"Topic {topic} is offline.")
        return produce(self, records)

    with patch.object(MemoryWriter, "_produce", failing):
        yield
    assert failed, f"No commit wrote to {topic}."
