"""What a compensation is told of the transaction that it undoes."""

from dataclasses import dataclass

from sagabus.wire.builtin import Payload


@dataclass(frozen=True)
class Original:
    """The transaction that a compensation undoes."""

    transaction_id: str
    answer: Payload | None
    """Its answer, if it is known to have succeeded."""
