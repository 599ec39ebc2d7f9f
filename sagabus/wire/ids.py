"""The TransactionIds that a tracker gives out: "saga:SAGA:TOKEN:STEP:ITEM:ROUND". A compensation's round begins "u"."""

import re
from typing import Final, NamedTuple

from sagabus.wire.headers import TRACKED

_TRACKED_ID: Final = re.compile(rf"{TRACKED}([^:]*):([^:]*):([^:]*):([0-9]{{1,9}}):(u?)([0-9]{{1,9}})")


def tracked_id(saga: str, token: str, step: str, index: int, round: int | str) -> str:
    return f"{TRACKED}{saga}:{token}:{step}:{index}:{round}"


class TrackedId(NamedTuple):
    saga: str
    token: str
    step: str
    item: int
    is_compensation: bool
    round: int

    @classmethod
    def parse(cls, text: str) -> TrackedId | None:
        if (found := _TRACKED_ID.fullmatch(text)) is None:
            return None
        return cls(found[1], found[2], found[3], int(found[4]), bool(found[5]), int(found[6]))
