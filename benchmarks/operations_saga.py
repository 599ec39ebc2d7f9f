"""A saga of one step that needs no participant, so that a million runs are cheap to make."""

import logging
import os
from pathlib import Path

from sagabus import Command, Saga

MENDED = "BENCHMARK_MENDED"
"""The variable that names a file. Once that exists, no run gets stuck."""


class File(Command, type="filing.file"):
    broken: bool


class Archive(Command, type="archive.store"):
    pass


def archive(start: File) -> Archive | None:
    if start.broken and not Path(os.environ[MENDED]).exists():
        raise LookupError("no such shelf")
    return None


filing = Saga("filing", version="1.0.0", start=File)
filing.step(archive, read_only=True)

# A traceback for each stuck run would bury the benchmark's output.
logging.getLogger("sagabus").addFilter(lambda record: "is stuck" not in str(record.msg))
