"""Choosing among the letters of some services, a page at a time."""

import heapq
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from sagabus.client.dead.index import Index
from sagabus.client.dead.letter import Letter, State
from sagabus.errors import BadInput

_CURSOR = re.compile(r"(-?[0-9]{1,19})\.([0-9]{1,9})\.([0-9]{1,19})\.(.{1,80})")

order = attrgetter("at", "partition", "offset", "service")


@dataclass(frozen=True)
class Query:
    state: State | None = None
    type: str | None = None
    text: str = ""
    """A part of the ProcessId, the type or the reason, in any case. White space around it is ignored."""
    payloads: bool = True
    """Without them reasons are not searched, since matches would give away what they quote."""
    marks: Collection[str] = ()
    """Only those that were last replayed or dismissed under one of these ids."""

    def in_any_state(self, indexes: Iterable[Index]) -> Iterator[Letter]:
        letters = (letter for index in indexes for letter in index.shelf)
        if self.type is not None:
            letters = (letter for letter in letters if letter.type == self.type)
        if self.marks:
            letters = (letter for letter in letters if letter.revision in self.marks)
        if text := self.text.strip().casefold():
            letters = (
                letter
                for letter in letters
                if text in letter.process_id.casefold()
                or text in letter.type.casefold()
                or (self.payloads and text in letter.reason.casefold())
            )
        return letters

    def oldest_first(self, index: Index) -> list[Letter]:
        return sorted(
            (letter for letter in self.in_any_state([index]) if self.state in (None, letter.state)), key=order
        )


@dataclass(frozen=True)
class Page:
    letters: list[Letter]
    """Newest first."""
    total: int
    """On all pages."""
    states: Counter[State]
    """How many would match in each state."""
    after: str | None
    """For the next page, if there is one."""


def page(indexes: Iterable[Index], query: Query, limit: int, after: str | None = None) -> Page:
    letters = list(query.in_any_state(indexes))
    states = Counter(letter.state for letter in letters)
    if query.state:
        letters = [letter for letter in letters if letter.state == query.state]
    total = len(letters)
    if after is not None:
        if not (parts := _CURSOR.fullmatch(after)):
            raise BadInput(f"`after` cannot be {after[:100]!r}. Pass the one that came with the last page.")
        last = int(parts[1]), int(parts[2]), int(parts[3]), parts[4]
        letters = [letter for letter in letters if order(letter) < last]
    newest = heapq.nlargest(limit, letters, key=order)
    return Page(newest, total, states, ".".join(map(str, order(newest[-1]))) if len(letters) > limit else None)
