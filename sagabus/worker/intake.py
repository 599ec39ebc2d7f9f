"""Handing records and timers to a processor so that none of them can stop the rest."""

import logging
from collections.abc import Sequence
from typing import Final

from sagabus.errors import BadInput, SagabusError, Unavailable
from sagabus.log.base import Reader, Record, TopicPartition
from sagabus.wire.builtin import describe
from sagabus.wire.envelope import Envelope
from sagabus.wire.headers import REPLAY, UNREADABLE
from sagabus.wire.requests import Rejected
from sagabus.worker import rows
from sagabus.worker.batch import DELAYED, Batch
from sagabus.worker.checkpoint import Checkpoint, offset_key
from sagabus.worker.receipts import Receipts
from sagabus.worker.service import Processor

logger = logging.getLogger("sagabus")

_DELAYED: Final = DELAYED.encode()
_POISON_PAUSE: Final = 300_000
# Deleting the rows of a long run takes little time, and much memory.
_MOST_ROWS: Final = 10_000


class Poison:
    """What a partition's sessions have learnt, each for the next, about input on which its processor crashes."""

    def __init__(self) -> None:
        self.found: dict[str | bytes, str] = {}
        """Records, by origin, and rows, by key; with the error."""
        self.singly = 0
        """After a crash in a flush, which shows no culprit: how many more inputs get a commit of their own."""


class Intake:
    def __init__(
        self, reader: Reader, batch: Batch, processor: Processor, checkpoint: Checkpoint, poison: Poison
    ) -> None:
        self._batch, self._processor, self._checkpoint, self._poison = batch, processor, checkpoint, poison
        self._reader = reader
        self._unflushed = 0
        self._latest: bytes | Envelope = b""
        self._backlog: list[tuple[TopicPartition, Sequence[Record]]] = []
        self._forwarded = batch.topics.name(batch.service, "forwarded")
        self.receipts = Receipts(batch)

    def records(self, stop_at: int) -> None:
        """Deliver what the reader has, until that time. One small record can cause a great deal of work."""
        self._backlog = self._backlog or self._reader.take()
        while self._backlog and not self._must_flush():
            partition, records = self._backlog.pop(0)
            if rest := self._deliver_some(partition, records, stop_at):
                self._backlog.insert(0, (partition, rest))
            if self._is_enough(stop_at) or self.is_waiting():
                break
            if not self._backlog and self._processor.has_room():
                self._backlog = self._reader.take()

    def loopback(self) -> bool:
        """Deliver what the processor has made for itself, which it bounds. Returns whether that was all."""
        while not self._must_flush():
            if (envelope := self._processor.loopback()) is None:
                return True
            self._unflushed, self._latest = self._unflushed + 1, envelope
            self._deliver(envelope, forwarded=False)
        return False

    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def is_waiting(self) -> bool:
        """The next record is a replay that cannot be delivered yet."""
        return self.receipts.state == "looking"

    def positions(self) -> dict[TopicPartition, int]:
        """Every record before these has been delivered."""
        return self._reader.positions | {name: records[0].offset for name, records in reversed(self._backlog)}

    def timers(self, keys: list[bytes], until: int, stop_at: int) -> None:
        table = self._batch.table
        for key in keys:
            if self._must_flush():
                break
            if table.changed.get(key, True) is None:
                continue
            self._unflushed, self._latest = self._unflushed + 1, key
            if self._poison.found.pop(key, None) and (value := table.raw(key)):
                table.changed[key] = rows.with_wake(value, self._batch.now() + _POISON_PAUSE)
            elif key.startswith(_DELAYED) and (value := table.raw(key)):
                envelope = Envelope.from_row(rows.unpack(value))
                envelope.suspect = int(value[rows.WAKE]) <= self._checkpoint.suspect_time
                table.delete(key)
                self._deliver(envelope, forwarded=False)
            else:
                try:
                    self._processor.wake(key, until)
                except (Exception, SystemExit) as error:
                    raise self._crashed(key, error) from None
            if self._is_enough(stop_at):
                break

    def flush(self) -> None:
        """The processor's. What a record has put into a run may fail only here, when the run is written."""
        delivered, self._unflushed = self._unflushed, 0
        poison, what = self._poison, self._latest
        try:
            self._processor.flush()
        except SagabusError:
            raise
        except Exception as error:
            if delivered == 1:
                raise self._crashed(what.origin() if isinstance(what, Envelope) else what, error) from None
            if not delivered:
                raise
            poison.singly = 2 * delivered  # the topics may come in another order
            raise Unavailable(f"{describe(error)} Its input is now taken one by one, to find the cause.") from None
        if self._batch.replays:
            self.receipts.flush()
        if poison.singly:
            poison.singly = max(0, poison.singly - delivered)

    def _must_flush(self) -> bool:
        """Input is being taken one by one, and one has been."""
        return self._poison.singly > 0 and self._unflushed > 0

    def _is_enough(self, stop_at: int) -> bool:
        return self._batch.now() > stop_at or len(self._batch.table.changed) > _MOST_ROWS or self._poison.singly > 0

    def _deliver_some(self, partition: TopicPartition, records: Sequence[Record], stop_at: int) -> Sequence[Record]:
        topic, number = partition
        suspect_before = self._checkpoint.suspect_offsets.get(offset_key(partition), 0)
        forwarded, passes_over = topic == self._forwarded, self._processor.passes_over
        for count, record in enumerate(records, 1):
            if passes_over(topic, record):
                continue
            envelope = Envelope.of(topic, number, record)
            if forwarded and (replay := envelope.headers.get(REPLAY)):
                if not self.receipts.is_settled():
                    return records[count - 1 :]
                self._batch.replays[replay] = None
            if envelope.offset < suspect_before:
                envelope.suspect = True
            self._unflushed, self._latest = self._unflushed + 1, envelope
            self._deliver(envelope, forwarded)
            if self._is_enough(stop_at):
                return records[count:]
        return ()

    def _deliver(self, envelope: Envelope, forwarded: bool) -> None:
        try:
            if envelope.value is None and (reason := envelope.text(UNREADABLE)):
                raise BadInput(reason)
            if forwarded:
                envelope.restore_origin()
            if self._poison.found and (error := self._poison.found.get(envelope.origin())):
                raise BadInput(f"sagabus crashed on this record, which is a fault to report: {error}")
            self._processor.receive(envelope)
        except BadInput as bad:
            self._reject(envelope, str(bad))
        except (Exception, SystemExit) as unexpected:
            raise self._crashed(envelope.origin(), unexpected) from None

    def _reject(self, envelope: Envelope, reason: str) -> None:
        self._batch.dead_letter(envelope, reason)
        try:
            to = self._batch.reply_to(envelope)
        except BadInput:
            return
        if to:
            self._batch.reply_with(to, Rejected(kind="bad-input", message=reason))

    def _crashed(self, what: str | bytes, error: BaseException) -> Exception:
        """The processor may be half-changed, so the batch is dropped, and the next one sets the culprit aside."""
        if isinstance(error, SagabusError) and not isinstance(error, BadInput):
            return error
        logger.error("%s crashed on %r, and will set it aside.", self._batch.service, what, exc_info=error)
        self._poison.found[what] = describe(error)
        return Unavailable(describe(error))
