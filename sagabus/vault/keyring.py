"""The subjects' keys. None is cached, so a key that one process has erased is gone for all."""

import os
from collections.abc import Sequence

from sagabus.errors import Forgotten, Inaccessible
from sagabus.vault.ciphers import KEY_BYTES, MasterKey, SubjectKey
from sagabus.vault.rows import KeyRow, KeyRows


class Keyring:
    def __init__(self, rows: KeyRows, masters: Sequence[str]) -> None:
        self._rows = rows
        parsed = [MasterKey(text, place) for place, text in enumerate(masters, 1)]
        self._first, self._masters = parsed[0], {master.id: master for master in parsed}

    def for_subject(self, subject: str) -> SubjectKey:
        self._rows.set_up(self._first.id)
        # Of two processes that add one at once, both read the winner's.
        while (row := self._rows.by_subject(subject)) is None:
            master = self._master(self._rows.master())
            self._rows.add(subject, master.wrap(os.urandom(16).hex(), os.urandom(KEY_BYTES)))
        return SubjectKey(row.id, self._unwrap(row))

    def by_id(self, key_id: str) -> SubjectKey:
        if (row := self._rows.by_id(key_id)) is None:
            raise Inaccessible(
                f"The vault in {self._rows.where} has no key {key_id}, and has not forgotten it. The value was sealed "
                "with another database, or this one was restored from an older backup. Check the vault's URL."
            )
        return SubjectKey(row.id, self._unwrap(row))

    def rewrap(self) -> int:
        first, count, after = self._first, 0, ""
        self._master(self._rows.master())  # a stranger's keys must not become the vault's
        self._rows.set_master(first.id)
        problems: list[Inaccessible] = []
        while rows := self._rows.not_under(first.id, after):
            after = rows[-1].id
            for row in rows:
                try:
                    key = self._unwrap(row)
                except Inaccessible as error:
                    problems.append(error)
                else:
                    count += self._rows.replace(row, first.wrap(row.id, key))
        if problems:
            raise Inaccessible(f"{count:,} keys were wrapped again, and {len(problems):,} were not. {problems[0]}")
        return count

    def _unwrap(self, row: KeyRow) -> bytes:
        if row.master is None or row.wrapped is None:
            raise Forgotten(f"Its subject was forgotten: key {row.id} is erased, and nothing can open it again.")
        return self._master(row.master).unwrap(row.id, row.wrapped)

    def _master(self, master_id: str) -> MasterKey:
        if master_id not in self._masters:
            raise Inaccessible(
                f"The vault in {self._rows.where} needs master key {master_id}, and this process has only "
                f"{', '.join(self._masters)}. Add that key to its `keys=` or SAGABUS_VAULT_KEYS."
            )
        return self._masters[master_id]
