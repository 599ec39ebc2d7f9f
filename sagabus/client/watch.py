"""Starting a run and waiting for its end: what a client does for every run, apart from the public `Run`."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Final, cast

from sagabus.client.connection import Connection
from sagabus.client.records import Draft, check_name, delayed, draft
from sagabus.client.replies import Slot
from sagabus.errors import NotFound, Unavailable
from sagabus.wire import headers as h
from sagabus.wire.builtin import Cause, Payload, declare
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.requests import AwaitEnd, Outcome, ending_key
from sagabus.wire.routing import check_key

PATIENCE: Final = 15.0
"""Seconds to wait for a tracker's reply: longer than it takes another process to replace one that died."""
_LONGEST_QUIET: Final = 86400.0
_OUTCOME: Final = {spec_of(Outcome).type: Outcome}


class Watch:
    def __init__(
        self,
        origin: Connection,
        saga: str,
        process_id: str,
        slot: Slot | None = None,
        due: int = 0,
        answers: Collection[type[Message]] = (),
    ) -> None:
        """`slot` takes its start's replies, `answers` are those that it declares, and `due` ends its delay."""
        self.origin, self.saga, self.process_id = origin, saga, process_id
        self._start_slot, self._due, self.answers = slot, due, answers

    def drop(self) -> None:
        if self._start_slot:
            self.origin.replies.drop(self._start_slot)

    async def outcome(self) -> Outcome:
        connection = self.origin.in_this_process()
        # A forked child gets none of the replies to its parent's start.
        own = self._start_slot if connection is self.origin else None
        if own and not own.error:
            return await self._await_end(connection, own, True)
        # A slot for this call alone: one whose question was cancelled, or was not found, is of no use to the next.
        slot = await connection.replies.slot(self.saga)
        try:
            await self._ask(connection, slot)
            return await self._await_end(connection, slot, own is not None)
        finally:
            connection.replies.drop(slot)

    def declare(self, cause: Cause | None, others: list[Payload | None]) -> None:
        payloads = [each for each in [cause.payload if cause else None, *others] if each is not None and each.type]
        if not payloads:
            return
        if classes := self.origin.declared.get(self.saga):
            own = {spec_of(cls).type for cls in self.answers}
            declare([*self.answers, *(cls for cls in classes if spec_of(cls).type not in own)], *payloads)
        elif self.answers:
            declare(self.answers, *payloads)

    async def _await_end(self, connection: Connection, slot: Slot, is_started_here: bool) -> Outcome:
        # To ask before the start is due could fetch the outcome of a run with which it is going to conflict.
        quiet = PATIENCE + max(0, self._due - connection.log.now()) / 1000 if self._due else PATIENCE
        while True:
            if not slot.arrived.is_set:
                await connection.replies.alarms.wait(slot.arrived, quiet)
            if slot.type == "sagabus.outcome" or slot.error:
                outcome = cast(Outcome, slot.read(_OUTCOME))
                self.declare(outcome.cause, [outcome.payload])
                return outcome
            if slot.type == "sagabus.rejected":
                try:
                    slot.read({})
                except NotFound:
                    if not is_started_here:  # else the start is delayed, or being forwarded
                        raise
            elif not slot.type and slot.arrived.is_set:
                quiet = await self._ask_again(connection, slot, quiet)
                continue
            slot.type, slot.arrived.is_set = "", False

    async def _ask_again(self, connection: Connection, slot: Slot, quiet: float) -> float:
        """A tracker remembers only so many starts' waiters for one run, and the question may have been lost."""
        slot.arrived.is_set = False
        with contextlib.suppress(Unavailable):
            await self._ask(connection, slot)
        return min(4 * quiet, _LONGEST_QUIET)

    async def _ask(self, connection: Connection, slot: Slot) -> None:
        record = connection.request(self.saga, self.process_id, AwaitEnd(shared=True))
        slot.ending_key = ending_key(self.saga, self.process_id).encode()
        record.headers.append((h.REPLY_TO, slot.reply_to))
        await connection.sender.send(record)


async def starting(
    connection: Connection,
    message: Message | Payload,
    process_id: object,
    saga: object,
    delay: object,
    headers: Mapping[str, str] | None,
) -> tuple[Watch, Draft]:
    """A start that is ready to be sent."""
    id = connection.next_id()
    key = id if process_id is None else check_key(process_id)
    record = draft(connection.source, id, message, key, None, None, headers)
    due = 0 if delay is None else delayed(record, connection.log.now(), delay)
    service = check_name(saga) if saga else record.service
    slot = await connection.replies.slot(service)
    record.headers.append((h.REPLY_TO, slot.reply_to))
    answers = spec_of(type(message)).answers if isinstance(message, Message) else ()
    return Watch(connection, service, key, slot, due, answers), record
