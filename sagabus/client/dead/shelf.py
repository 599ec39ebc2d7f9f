"""One service's letters in memory, with their states counted."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from sagabus.client.dead.letter import Letter, State
from sagabus.wire.marks import Mark

# A replay that is neither sent nor taken after this long was interrupted, and its letter must not stay off the list.
_CLAIM_MS = 120_000

_OFFSET = attrgetter("offset")


class Shelf:
    def __init__(self) -> None:
        self.states: Counter[State] = Counter()
        self.shed: dict[int, int] = {}
        """By partition: the letters before this offset were dropped to save memory, though Kafka may have them."""
        self._partitions: defaultdict[int, list[Letter]] = defaultdict(list)
        self._by_key: dict[str, Letter] = {}
        self._first_by_source: dict[int, Letter] = {}
        self._claimed: set[Letter] = set()

    def __len__(self) -> int:
        return len(self._by_key)

    def __iter__(self) -> Iterator[Letter]:
        """Each partition's newest first."""
        for letters in self._partitions.values():
            yield from reversed(letters)

    def at(self, partition: int, offset: int) -> Letter | None:
        letters = self._partitions.get(partition, [])
        place = bisect.bisect_left(letters, offset, key=_OFFSET)
        return letters[place] if place < len(letters) and letters[place].offset == offset else None

    def first_of(self, letter: Letter) -> Letter:
        """The earliest letter that its record became."""
        return self._first_by_source.get(letter.source, letter)

    def add(self, letter: Letter) -> None:
        if letter.key in self._by_key:  # a service of release 0.1.0 copies every header to the next letter
            letter.key = f"{letter.id}-{letter.at}"
        self._partitions[letter.partition].append(letter)
        self._by_key[letter.key] = letter
        self.states[letter.state] += 1
        # Partitions are read in any order. Within one the offsets decide, which no clock can upset.
        before, after = None, self._first_by_source.get(letter.source)
        while after and (after.partition == letter.partition or after.at <= letter.at):
            before, after = after, after.successor
        letter.successor = after
        if before:
            before.successor = letter
            self._settle(before)
        else:
            self._first_by_source[letter.source] = letter
        self._settle(letter)

    def mark(self, key: str, mark: Mark, at: int) -> None:
        if letter := self._by_key.get(key):
            letter.apply(mark, at)
            self._settle(letter)

    def give_up_claims(self, now: int) -> None:
        for letter in [each for each in self._claimed if each.deeds[-1].at < now - _CLAIM_MS]:
            self.mark(letter.key, Mark(kind="unsent", id=letter.revision), now)

    def expire(self, partition: int, start: int) -> None:
        """Forget those that Kafka has deleted."""
        self._drop(partition, start)
        if self.shed.get(partition, 0) <= start:
            self.shed.pop(partition, None)

    def keep_newest(self, count: int) -> None:
        for letter in sorted(self, key=attrgetter("at", "offset"))[:-count]:
            self.shed[letter.partition] = max(self.shed.get(letter.partition, 0), letter.offset + 1)
        for partition, offset in self.shed.items():
            self._drop(partition, offset)

    def _drop(self, partition: int, before: int) -> None:
        letters = self._partitions[partition]
        count = bisect.bisect_left(letters, before, key=_OFFSET)
        for letter in letters[:count]:
            del self._by_key[letter.key]
            self.states[letter.state] -= 1
            self._claimed.discard(letter)
            first: Letter | None = self._first_by_source.pop(letter.source, None)
            while first and first.key not in self._by_key:
                first = first.successor
            if first:
                self._first_by_source[letter.source] = first
        del letters[:count]

    def _settle(self, letter: Letter) -> None:
        if letter.key not in self._by_key:
            return
        if (state := letter.due_state()) != letter.state:
            self.states[letter.state] -= 1
            self.states[state] += 1
            letter.state = state
        if state == "waiting" and letter.deeds[-1].progress == "claimed":
            self._claimed.add(letter)
        else:
            self._claimed.discard(letter)
