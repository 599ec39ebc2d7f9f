"""Answering a command that cannot be read, or that nothing here handles."""

from collections.abc import Sequence

from sagabus.errors import BadInput
from sagabus.wire import headers as h
from sagabus.wire.builtin import Errored, clip
from sagabus.wire.codec import encode
from sagabus.wire.envelope import Envelope
from sagabus.wire.routing import address_of, check_key
from sagabus.worker.batch import Batch


def refuse(batch: Batch, envelope: Envelope, error: BadInput, kinds: Sequence[str] = ()) -> None:
    """Raises the error, for a dead letter. A tracker is told why, and only its first attempt becomes one."""
    id = envelope.text(h.TRANSACTION_ID)
    if not id.startswith(h.TRACKED) or address_of(envelope.topic)[1] != "commands":
        raise error
    attempt, process_id = envelope.number(h.ATTEMPT) or 1, envelope.process_id()
    headers = h.cloud_event(batch.source, f"{check_key(id)}:error:{attempt}", "sagabus.error", process_id, id)
    headers.append((h.ATTEMPT, b"%d" % attempt))
    body = encode(Errored(message=clip(str(error)), kinds=list(kinds)))
    batch.send(batch.topics.name(batch.service, "events"), process_id.encode(), body, headers)
    if attempt == 1:
        raise error
