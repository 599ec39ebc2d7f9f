"""How a key's holder and its queue are kept in a table. No operation scans, so none costs more in a long queue.

The queue is two linked lists, each in the order of arrival: one for steps that have no key yet, and one for those that
have others already. Of the two heads, the step that began first is next. In a single list, a step with two keys would
hold the first for as long as it took to pass the whole queue of the second.
"""

from dataclasses import dataclass, field
from typing import Final, NamedTuple

from sagabus.worker.rows import row_key
from sagabus.worker.table import Table

KEY: Final = "K"
_WAITER: Final = "W"
KEY_TAG: Final = b"k"
WAITER_TAG: Final = b"q"


class Claimant(NamedTuple):
    id: str
    process_id: str


@dataclass(eq=False, slots=True)
class KeyRow:
    key: str
    scope: str
    holder: Claimant | None = None
    since: int = 0
    """When the holder got it."""
    lingers: bool = False
    """The holder has ended, and gives way to any other."""
    wake: int = 0
    waiting: int = 0
    lists: list[list[str]] = field(default_factory=lambda: [["", ""], ["", ""]])
    """The ids of the first and the last waiter in each."""
    events: list[str] = field(default_factory=list)
    """The identities of those that are held for the next holder."""


@dataclass(eq=False, slots=True)
class _Waiter:
    process_id: str
    since: int
    list: int
    links: tuple[str, str]
    """The ids of the waiters before and after it."""


class KeyRows:
    def __init__(self, table: Table) -> None:
        self._table = table

    def load(self, key: str, scope: str) -> KeyRow:
        stored = self._table.get(row_key(KEY, key, scope))
        if stored is None:
            return KeyRow(key, scope)
        holder, *rest = stored
        return KeyRow(key, scope, holder and Claimant(*holder), *rest)

    def save(self, row: KeyRow) -> None:
        name = row_key(KEY, row.key, row.scope)
        if row.holder is None and not row.events:
            return self._table.delete(name)
        stored = row.holder and tuple(row.holder), row.since, row.lingers, row.wake, row.waiting, row.lists, row.events
        self._table.put(name, stored, row.wake if row.holder else 0, KEY_TAG)

    def is_waiting(self, row: KeyRow, id: str) -> bool:
        return row.waiting > 0 and self._table.raw(_name(row, id)) is not None

    def join(self, row: KeyRow, claimant: Claimant, since: int, holds_others: bool) -> None:
        waiter = _Waiter(claimant.process_id, since, int(holds_others), (row.lists[holds_others][1], ""))
        self._put(row, claimant.id, waiter)
        self._link(row, waiter, claimant.id, claimant.id)
        row.waiting += 1

    def leave(self, row: KeyRow, id: str) -> Claimant:
        waiter = self._get(row, id)
        before, after = waiter.links
        self._link(row, waiter, after, before)
        self._table.delete(_name(row, id))
        row.waiting -= 1
        return Claimant(id, waiter.process_id)

    def take_next(self, row: KeyRow) -> Claimant:
        heads = [first for first, _ in reversed(row.lists) if first]
        return self.leave(row, heads[0] if len(heads) == 1 else min(heads, key=lambda id: self._get(row, id).since))

    def _link(self, row: KeyRow, waiter: _Waiter, forward: str, back: str) -> None:
        """Point whatever is before the waiter at `forward`, and whatever is after it at `back`."""
        for side, (id, target) in enumerate(zip(waiter.links, (forward, back), strict=True)):
            if id:
                other = self._get(row, id)
                other.links = (target, other.links[1]) if side else (other.links[0], target)
                self._put(row, id, other)
            else:
                row.lists[waiter.list][side] = target

    def _get(self, row: KeyRow, id: str) -> _Waiter:
        process_id, since, number, before, after = self._table.get(_name(row, id))
        return _Waiter(process_id, since, number, (before, after))

    def _put(self, row: KeyRow, id: str, waiter: _Waiter) -> None:
        self._table.put(_name(row, id), (waiter.process_id, waiter.since, waiter.list, *waiter.links), tag=WAITER_TAG)


def _name(row: KeyRow, id: str) -> bytes:
    return row_key(_WAITER, row.key, f"{row.scope}\0{id}")
