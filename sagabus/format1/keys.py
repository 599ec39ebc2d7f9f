"""Routing keys whose rows were stored under another spelling than `key_of` gives, such as "Depot.NORTH" for "north".

Format 1 took `str(value)` for the key. Its rows lie on the partition of that text, and in SQL tables under it, so they
are not moved: such a key keeps its old spelling. The table is searched once, and what was found is kept in `meta`.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from enum import Enum, Flag
from functools import reduce
from operator import or_
from typing import Any

from sagabus.errors import BadInput, Refused
from sagabus.log.meta import Meta
from sagabus.log.reading import read
from sagabus.wire.messages import Message, leaves
from sagabus.wire.routing import key_of
from sagabus.worker import checkpoint
from sagabus.worker.rows import routing_key_of

_IN_ONE_FACT = 1000

IsValuable = Callable[[bytes, bytes], bool]
"""Given a row's key and value: whether it must stay within reach for good."""


async def old_spellings(
    meta: Meta, service: str, fields: Iterable[tuple[type[Message], str]], is_valuable: IsValuable
) -> dict[str, str]:
    """From each key to the spelling that it keeps. Raises `Refused` if one key has state under two."""
    annotations = (cls.model_fields[field].annotation for cls, field in fields)
    kinds = {kind for each in annotations for kind in _kinds_in(each, set()) if _had_many_spellings(kind)}
    searched = {name for fact in meta.of_kind("spellings") for name in fact["searched"]}
    if names := sorted({kind.__name__ for kind in kinds} - searched):
        known = _recorded(meta)
        found = list((await _search(meta, service, kinds, is_valuable, known)).items())
        parts = [dict(found[at : at + _IN_ONE_FACT]) for at in range(0, len(found), _IN_ONE_FACT)]
        facts = [{"kind": "spellings", "searched": [], "keys": part} for part in parts]
        await meta.append([*facts, {"kind": "spellings", "searched": names, "keys": {}}])
    return _recorded(meta)


def _recorded(meta: Meta) -> dict[str, str]:
    return {key: old for fact in reversed(meta.of_kind("spellings")) for key, old in fact["keys"].items()}


def _kinds_in(annotation: Any, seen: set[int]) -> Iterator[Any]:
    """Also behind a `NewType` or a type alias, and in a `Literal`."""
    for leaf in leaves(annotation):
        if leaf is Any or leaf is object:
            yield float
        elif isinstance(leaf, Enum):
            yield type(leaf)
        elif (meant := getattr(leaf, "__supertype__", None) or getattr(leaf, "__value__", None)) is None:
            yield leaf
        elif id(leaf) not in seen:
            seen.add(id(leaf))
            yield from _kinds_in(meant, seen)


def _had_many_spellings(leaf: Any) -> bool:
    return isinstance(leaf, type) and (issubclass(leaf, Enum | Decimal | float) or "Datetime" in leaf.__name__.title())


async def _search(
    meta: Meta, service: str, kinds: set[type], is_valuable: IsValuable, known: dict[str, str]
) -> dict[str, str]:
    rows: dict[str, dict[str, dict[bytes, bool]]] = {}
    async with contextlib.aclosing(_rows(meta, service)) as stored:
        async for key, value in stored:
            spelling = routing_key_of(key).decode()
            if (canonical := next(_canonical(spelling, kinds), None)) is not None and canonical not in known:
                of_spelling = rows.setdefault(canonical, {}).setdefault(spelling, {})
                if value is None:
                    of_spelling.pop(key, None)
                else:
                    of_spelling[key] = is_valuable(key, value)
    found = {}
    for canonical, spellings in rows.items():
        valuable = [spelling for spelling, each in spellings.items() if any(each.values())]
        if len(valuable) > 1:
            raise Refused(
                f'"{service}" has state under both {valuable[0]!r} and {valuable[1]!r}, which are one key now. With '
                "the deploy before this one, move one's state into the other's and leave it at its defaults."
            )
        kept = valuable[0] if valuable else max(spellings, key=lambda spelling: len(spellings[spelling]))
        if kept != canonical and spellings[kept]:
            found[canonical] = kept
    return found


async def _rows(meta: Meta, service: str) -> AsyncGenerator[tuple[bytes, bytes | None]]:
    log, topic = meta.topics.log, meta.topics.name(service, "state")
    partitions = [(topic, number) for number in range(meta.topics.partitions)]
    async with contextlib.aclosing(read(log, await log.starts(partitions), await log.ends(partitions))) as fetches:
        async for _, records in fetches:
            for record in records:
                if record.key and record.key != checkpoint.KEY:
                    yield record.key, record.value


def _canonical(spelling: str, kinds: set[type]) -> Iterator[str]:
    """The keys of the values that print so."""
    for kind in kinds:
        with contextlib.suppress(BadInput, ValueError, ArithmeticError):
            if issubclass(kind, Enum):
                # The class may have been renamed since.
                prefix, _, name = spelling.partition(".")
                for member in _members(kind, spelling):
                    is_named = name == member.name and prefix.isidentifier() and not _names_another(prefix, kind, kinds)
                    if is_named or spelling in (str(member), key_of(member)):
                        yield key_of(member)
            elif str(value := _parsed(spelling, kind)) == spelling:
                yield key_of(value)


def _members(kind: type[Enum], spelling: str) -> list[Enum]:
    """For flags also the combination that it may spell, such as "Right.READ|WRITE", "Right(0)" or "3"."""
    members = list(kind.__members__.values())
    if issubclass(kind, Flag):
        number = spelling.rpartition("(")[2].removesuffix(")")
        with contextlib.suppress(KeyError, ValueError):
            names = spelling.partition(".")[2].split("|")
            members.append(kind(int(number)) if number.isdecimal() else reduce(or_, (kind[each] for each in names)))
    return members


def _names_another(prefix: str, kind: type, kinds: set[type]) -> bool:
    return prefix != kind.__name__ and any(prefix == each.__name__ for each in kinds)


def _parsed(spelling: str, kind: type) -> Any:
    if issubclass(kind, Decimal):
        return Decimal(spelling)
    if issubclass(kind, float):
        return int(spelling) if spelling.lstrip("-").isdecimal() else float(spelling)
    return datetime.fromisoformat(spelling)
