"""The terms under which the state store lists a run: one for each indexed field.

They are part of the run's own row, so they commit, move and expire with it. A term is only a checksum of the folded
value, and whoever looks one up compares the run's value.
"""

import zlib
from functools import lru_cache

import orjson

from sagabus.engine.parts import START
from sagabus.engine.run import RunState
from sagabus.errors import BadInput
from sagabus.plan.index import folded
from sagabus.plan.versions import Versions
from sagabus.wire.codec import decode


@lru_cache(maxsize=1024)
def group_of(field: str) -> bytes:
    return b"%08x" % zlib.crc32(field.encode())


def term_of(field: str, value: str) -> bytes:
    return group_of(field) + b"%08x" % zlib.crc32(folded(value).encode())


def terms_of(run: RunState, versions: Versions) -> bytes:
    """Adds the fields that the run lacks. None is taken away: in a rolling deploy, the next owner may want it."""
    indexed = run.indexed or {}
    for field in versions.index.fields:
        if field not in indexed:
            indexed = run.indexed = versions.index.values_in(_start_of(run, versions)) | indexed
    return b"".join([term_of(field, value) for field, value in indexed.items()])


def _start_of(run: RunState, versions: Versions) -> object:
    if (start := run.find_item(START, 0)) is None:
        return None
    body = start.command.text.encode()
    plan = versions.plan_for(run.version) or versions.by_start.get(start.command.type)
    try:
        return decode(plan.start, body) if plan else orjson.loads(body)
    except BadInput:  # its version is gone, and the class has changed since
        return orjson.loads(body)
