"""What a relay has found that it cannot send. The rows stay in their table, and all are looked at afresh in time."""

import logging

from sagabus.transactional.rows import Address, Row

logger = logging.getLogger("sagabus")

_MOST_WARNINGS = 10


class Holds:
    def __init__(self, outbox: str) -> None:
        self.topics: set[Address] = set()
        """Whole topics. The database leaves their rows out, so however many there are, they take no memory here."""
        self.rows: set[tuple[int, str]] = set()
        """By number and id: rows at fault, and those behind them."""
        self._outbox = outbox
        self._lanes: set[tuple[Address | None, bytes]] = set()
        self._warned: set[str] = set()
        self._warned_before: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.topics or self.rows)

    def hold_topic(self, address: Address, why: str) -> None:
        self.topics.add(address)
        self._warn(f"its rows for {'.'.join(address)}. {why}")

    def hold_row(self, row: Row, why: str) -> None:
        self.rows.add((row.number, row.id))
        self._lanes.add((row.address(), row.key))
        self._warn(f"row {row.number}, and the later rows of its key. {why}")

    def holds(self, row: Row) -> bool:
        """Kafka orders a key within a topic. A row that names no topic may be for any, and so holds its key in all."""
        address = row.address()
        if address in self.topics:
            return True
        if (address, row.key) in self._lanes or (None, row.key) in self._lanes:
            self.rows.add((row.number, row.id))
            return True
        return False

    def release(self) -> None:
        """All at once, or a row could pass an earlier one of its key."""
        self.topics, self.rows, self._lanes = set(), set(), set()
        self._warned_before, self._warned = self._warned, set()

    def _warn(self, what: str) -> None:
        if len(self._warned) < _MOST_WARNINGS:
            self._warned.add(what)
            if what not in self._warned_before:
                logger.warning("Outbox %s holds %s", self._outbox, what)
