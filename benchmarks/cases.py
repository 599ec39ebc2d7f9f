"""What the comparison can measure. A case whose name ends in "-fsync" syncs every write to disk, and so do the
shapes, the starts over HTTP and the large payloads."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    group: str
    venv: str
    """"checkout" or "released" for sagabus, or else the name of a peer."""
    script: tuple[str, ...]
    """A module of `benchmarks`, and its arguments."""
    fsync: bool | None = None
    """Whether the shared broker syncs. None for a case that does not use it."""
    fastest: float | None = None
    """The highest rate of random arrivals that it is offered. None for a script that takes none."""


def _ours(group: str, variant: str, fsync: bool) -> Case:
    return Case(group, "checkout", ("sagabus_order", f"--variant={variant}"), fsync, math.inf)


def _restate(group: str, variant: str, fsync: bool) -> Case:
    # Its local steps are about twice as fast, and need more runs to be measured for as long.
    more = ["--sagas=16000"] if variant == "local" else []
    script = ("peers.restate_order", f"--variant={variant}", *more, *(["--fsync"] if fsync else []))
    return Case(group, "restate", script, fastest=250)


def _single(group: str, job: str, venv: str = "checkout") -> Case:
    return Case(group, venv, ("single", job), fsync=True)


# Cases that are compared stand next to each other, so that the machine has little time to drift between them.
DEFAULT = {
    "restate-local": _restate("local", "local", fsync=False),
    "sagabus-local": _ours("local", "local", fsync=False),
    "restate-remote": _restate("remote", "remote", fsync=False),
    "sagabus-remote": _ours("remote", "remote", fsync=False),
    "restate-remote-fsync": _restate("remote-fsync", "remote", fsync=True),
    "sagabus-remote-fsync": _ours("remote-fsync", "remote", fsync=True),
    "24-partitions": Case("shapes", "checkout", ("sagabus_order", "--partitions=24", "--latency-sagas=10"), fsync=True),
    "one-saga": _single("shapes", "3 steps"),
    "ten-sagas": _single("shapes", "ten sagas, one participant"),
    "orchestration": _single("shapes", "a tenth compensate"),
    "choreography": _single("shapes", "choreography"),
    "released-http": _single("http", "http", "released"),
    "sagabus-http": _single("http", "http"),
    "released-10kb": _single("10kb", "10 KB payloads", "released"),
    "sagabus-10kb": _single("10kb", "10 KB payloads"),
}
CASES = DEFAULT | {
    "sagabus-local-fsync": _ours("local-fsync", "local", fsync=True),
    "restate-local-fsync": _restate("local-fsync", "local", fsync=True),
    "dbos-local-fsync": Case("dbos", "dbos", ("peers.dbos_order",)),
    "temporal-remote-fsync": Case("temporal", "temporal", ("peers.temporal_order", "--variant=remote")),
    "temporal-local-fsync": Case("temporal", "temporal", ("peers.temporal_order", "--variant=local")),
    "sagabus-new-broker": Case("new-broker", "checkout", ("sagabus_order", "--new"), fastest=math.inf),
}
# Each shape's plain case.
PLAIN = {"ten-sagas": "one-saga", "24-partitions": "sagabus-remote-fsync", "choreography": "orchestration"}


def choose(patterns: Sequence[str]) -> list[str]:
    """The cases that these names, groups and wildcards stand for, with the plain case of each shape."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = {name for name, case in CASES.items() if pattern == case.group or fnmatch.fnmatchcase(name, pattern)}
        if not found:
            raise ValueError(f"{pattern!r} names no case and no group. See --help for them.")
        chosen |= found | {PLAIN[name] for name in found if name in PLAIN}
    return [name for name in CASES if name in chosen]
