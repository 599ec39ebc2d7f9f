"""From the rounds of a comparison to its medians, its ratios beside their targets, and the tables of both."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.cases import PLAIN
from benchmarks.common import Json

Rounds = Mapping[str, Sequence[Json]]
"""By case, the result of each round."""

_TOP = ("runs_per_s",)
_KINDS = ("trackers", "participants", "monitor", "broker", "services", "server", "client")


@dataclass(frozen=True)
class Target:
    title: str
    ours: str
    theirs: str
    figure: tuple[str, ...]
    """The path to it in a result."""
    ratio: float
    """A throughput must reach this multiple of theirs, and a latency must not pass it."""
    their_figure: tuple[str, ...] = ()
    """If it is not the same."""
    or_ms: float = 0
    """A latency that is enough, whatever theirs is."""


def _beside_restate(title: str, row: str, top: float, latency: float) -> Iterator[Target]:
    sides = f"sagabus-{row}", f"restate-{row}"
    yield Target(f"{title}: top", *sides, _TOP, top)
    for rate in "100", "250":
        for percentile in "p50", "p99":
            yield Target(f"{title}: {percentile} at {rate}", *sides, ("at", rate, f"{percentile}_ms"), latency)
    if row != "local":
        title = f"{title}: p99 at 1000, theirs at 100"
        yield Target(title, *sides, ("at", "1000", "p99_ms"), 4, ("at", "100", "p99_ms"), or_ms=100)


TARGETS = [
    *_beside_restate("Remote, neither syncs", "remote", top=10, latency=1),
    *_beside_restate("Remote, both sync", "remote-fsync", top=10, latency=5),
    *_beside_restate("Local, neither syncs", "local", top=5, latency=2),
    *(Target(f"{shape} beside {plain}", shape, plain, _TOP, 0.8) for shape, plain in PLAIN.items()),
    Target("Starts over HTTP beside the release", "sagabus-http", "released-http", _TOP, 2),
    Target("10 KB payloads beside the release", "sagabus-10kb", "released-10kb", _TOP, 2),
]


def medians(rounds: Sequence[Any]) -> Any:
    """Of every number in these results, which all have one form."""
    if isinstance(rounds[0], dict):
        return {key: medians([each[key] for each in rounds]) for key in rounds[0]}
    return rounds[0] if isinstance(rounds[0], str) else statistics.median(rounds)


def judge(target: Target, rounds: Rounds) -> Json | None:
    """None if a side was not measured."""
    ours = [_find(result, target.figure) for result in rounds.get(target.ours, ())]
    theirs = [_find(result, target.their_figure or target.figure) for result in rounds.get(target.theirs, ())]
    if not ours or not theirs or None in ours + theirs:
        return None
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    our, their = statistics.median(ours), statistics.median(theirs)
    # A shape is set beside its plain case of the same round. Other ratios are those of the medians in the table.
    ratio = statistics.median(ratios) if target.ours in PLAIN else our / their
    if target.figure == _TOP:
        wanted, met = f"at least {target.ratio:g}x", ratio >= target.ratio
    else:
        wanted, met = f"at most {target.ratio:g}x", ratio <= target.ratio or our <= target.or_ms
    wanted += f" or {target.or_ms:g} ms" if target.or_ms else ""
    figures = {"ours": our, "theirs": their, "ratio": ratio, "ratio_by_round": ratios}
    return {"title": target.title, **figures, "target": wanted, "met": met}


def summarise(rounds: Rounds) -> Json:
    return {
        "medians": {name: medians(results) for name, results in rounds.items()},
        "targets": [verdict for target in TARGETS if (verdict := judge(target, rounds))],
    }


def tables(summary: Json) -> str:
    parts = _speeds(summary["medians"]), _costs(summary["medians"]), _verdicts(summary["targets"])
    return "\n\n".join(part for part in parts if part)


def _speeds(cases: Json) -> str:
    columns: dict[str, tuple[str, ...]] = {"top": _TOP, "p50 alone": ("alone", "p50_ms")}
    for rate in sorted({rate for case in cases.values() for rate in case.get("at", ())}, key=int):
        columns |= {f"{name} at {rate}": ("at", rate, f"{name}_ms") for name in ("p50", "p99")}
    rows = [[name, *(_number(_find(case, path)) for path in columns.values())] for name, case in cases.items()]
    return _table("Runs a second at the top, and milliseconds at so many arrivals a second", ["", *columns], rows)


def _costs(cases: Json) -> str:
    costs = {
        f"{name}, {load}": cost
        for load, path in (("top", ("top",)), ("at 100", ("at", "100")))
        for name, case in cases.items()
        if (cost := _find(case, path)) and len(cost.get("cpu_ms", ())) > 1  # else only its client was metered
    }
    kinds = [kind for kind in _KINDS if any(kind in cost["cpu_ms"] for cost in costs.values())]
    rows = []
    for name, cost in costs.items():
        figures = [*map(cost["cpu_ms"].get, kinds), sum(cost["cpu_ms"].values()), cost["disk_flushes"]]
        rows.append([name, *("" if figure is None else f"{figure:.3f}" for figure in figures)])
    title = "For one run: milliseconds of CPU, and flushes of the whole machine's disks"
    return _table(title, ["", *kinds, "all", "flushes"], rows)


def _verdicts(verdicts: Sequence[Json]) -> str:
    rows = [
        [
            each["title"],
            _number(each["ours"]),
            _number(each["theirs"]),
            f"{each['ratio']:.2f}x",
            f"{min(each['ratio_by_round']):.2f} to {max(each['ratio_by_round']):.2f}",
            each["target"],
            "met" if each["met"] else "MISSED",
        ]
        for each in verdicts
    ]
    title = f"Targets: {sum(each['met'] for each in verdicts)} met of {len(verdicts)} measured"
    return _table(title, ["", "ours", "theirs", "ratio", "by round", "target", ""], rows)


def _find(result: Any, path: Sequence[str]) -> Any:
    for key in path:
        if (result := result.get(key)) is None:
            break
    return result


def _number(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.1f}"


def _table(title: str, heads: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
        for row in (heads, *rows)
    )
    return "\n".join([title, *lines])
