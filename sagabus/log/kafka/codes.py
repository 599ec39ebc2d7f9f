"""What Kafka's error codes mean to a caller."""

from aiokafka import errors

from sagabus.errors import Refused, Unavailable
from sagabus.log.base import Fenced, OutOfRange

UNKNOWN_TOPIC, CONCURRENT_TRANSACTIONS, OLD_LEADER_EPOCH = 3, 51, 74
NOT_ALLOWED = {29, 30, 31, 53}
_OUT_OF_RANGE, _BAD_TIMESTAMP, _UNKNOWN_ID = 1, 32, 49
_FENCED = {47, 90}
# Leaders, coordinators and controllers that are moving or loading, and replicas that are catching up.
_RETRIABLE = {3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 41, 51, 56, 72, 74, 75, 78, 89, 100, 103}


class Retriable(Unavailable):
    """The broker answered "not now" or "not me". The same request can safely be sent again."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Declined(Unavailable):
    """The broker said no, and would say so again to the same request."""


def check(code: int, what: object) -> None:
    """Raise what a response's error code means. `what` is the topic, group or id that it concerns."""
    if not code:
        return
    said = f"Kafka answered {errors.for_code(code).__name__} (code {code}) for {what}."
    if code in _RETRIABLE:
        raise Retriable(said, code)
    if code in NOT_ALLOWED:
        raise Refused(f"{said} Grant this user the ACLs that docs/security.md lists.")
    if code == _BAD_TIMESTAMP:
        raise Refused(
            f"{said} This machine's clock is further from the broker's than the topic's message.timestamp.* settings "
            "allow. Set whichever clock is wrong."
        )
    if code == _UNKNOWN_ID:
        said += " It has forgotten this writer. Keep its transactional.id.expiration.ms at 10 minutes or more."
    raise (Fenced if code in _FENCED else OutOfRange if code == _OUT_OF_RANGE else Declined)(said)
