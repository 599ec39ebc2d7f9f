"""How the processes of a participant share a limit, through its `limits` topic, which has one partition.

Each process says there what it wants and what it holds, and all work out the same fair shares from that. To hold less,
a process first uses less and then says so. To hold more, it says so first, reads its own record back, and takes only
what the records before that one leave free. So the order of the topic settles every race, and no call waits for Kafka
while the shares stand. A record counts for a limited time, after which the share of a process that has died is free.
"""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from sagabus.errors import SagabusError, Unavailable
from sagabus.log.base import Log, Outgoing, Reader, Record, Writer
from sagabus.participant.limiter import TRAVEL, UNLIMITED, Limiter, Units

logger = logging.getLogger("sagabus")

_LEASE = 10.0
_RENEW = 2.0
_TICK = 1.0
"""Also how long an idle process keeps its share, and how long a turn lasts when there is too little for all."""
_PAUSE = 0.03
_CLOCKS_DIFFER = 5.0
# Far more than all processes write within one lease.
_TAIL = 10_000


class _Said(BaseModel):
    process: str
    types: frozenset[str]
    """The messages under its limit. Two limits with one in common are the same, as when a deploy adds a handler."""
    serial: int
    turn: int
    wants: Units
    holds: Units
    lasts: float


class Sharing:
    def __init__(self, limiter: Limiter, log: Log, topic: str, types: frozenset[str]) -> None:
        self.trouble = ""
        self._limiter, self._log, self._partition = limiter, log, (topic, 0)
        self._now = limiter.loop.time
        self._said = _Said(process=log.unique(), types=types, serial=0, turn=0, wants=Units(), holds=Units(), lasts=0)
        self._others: dict[str, tuple[_Said, float]] = {}
        self._said_at = self._busy_until = self._turn_began = 0.0
        self._begun_before_turn = 0
        self._free: Units | None = None
        """What the others left free as of this process's last record, once that has been read back."""

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            try:
                await self._take_part()
            except Exception as error:
                if not self.trouble:
                    logger.warning("Calls under the limit on %s wait. %s", min(self._said.types), error)
                self.trouble = f"Its limit cannot be shared through {self._partition[0]}. {error}"
                await asyncio.sleep(_TICK)

    async def leave(self) -> None:
        """After `run`. Without this, the others wait for the lease to end."""
        limiter = self._limiter
        limiter.share = Units()
        with contextlib.suppress(SagabusError, TimeoutError):
            async with asyncio.timeout(_RENEW):
                if any(self._said.holds):
                    with contextlib.closing(await self._log.writer()) as writer:
                        await self._say(writer, self._said.turn, Units(), self._used(), _LEASE * bool(limiter.places))

    async def _take_part(self) -> None:
        log, partition, changed = self._log, self._partition, self._limiter.changed
        start, end = (await log.starts([partition]))[partition], (await log.ends([partition]))[partition]
        with contextlib.ExitStack() as stack:
            writer = stack.enter_context(contextlib.closing(await log.writer()))
            reader = stack.enter_context(
                contextlib.closing(log.reader({partition: max(start, end - _TAIL)}, changed.set))
            )
            await self._read_until(reader, end)
            self.trouble = ""
            while True:
                changed.clear()
                self._read(reader)
                await self._adjust(reader, writer)
                is_idle = not any(self._said.holds) and not self._limiter.waiting
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if is_idle else _TICK):
                        await changed.wait()

    async def _adjust(self, reader: Reader, writer: Writer) -> None:
        limiter, said, now = self._limiter, self._said, self._now()
        if limiter.waiting or any(self._used()):
            self._busy_until = now + _TICK
        wants = self._wants()
        turn, target = self._target(wants) if now < self._busy_until else (said.turn, Units())
        limiter.share = _least(limiter.share, target) if now < limiter.lease else Units()
        reach = _most(limiter.share, _least(target, self._left_by_others()))
        holds = _most(reach, self._used())
        is_news = (holds, turn) != (said.holds, said.turn) or (wants != said.wants and (self._others or not any(wants)))
        if is_news or reach != limiter.share or (any((*holds, *wants)) and now >= self._said_at + _RENEW):
            self._free = None
            await self._read_until(reader, await self._say(writer, turn, wants, holds, _LEASE) + 1)
            kept = limiter.share if self._now() < limiter.lease else Units()
            limiter.share, limiter.lease = _most(kept, _least(reach, self._free or Units())), now + _LEASE
            limiter.dispatch()
            if self._others:
                await asyncio.sleep(_PAUSE)

    def _used(self) -> Units:
        return Units(self._limiter.places, self._limiter.beats)

    def _wants(self) -> Units:
        limiter = self._limiter
        pairs = zip(self._used(), limiter.capacity, strict=True)
        return Units(*(0 if most == UNLIMITED else min(most, used + limiter.waiting) for used, most in pairs))

    def _target(self, wants: Units) -> tuple[int, Units]:
        """This process's place in line, and its fair share."""
        limiter, own, now = self._limiter, self._said, self._now()
        others = [(said.turn, said.process, said.wants) for said, _ in self._others.values() if any(said.wants)]
        last = max([own.turn, *(turn for turn, _, _ in others)])

        def shares_at(turn: int) -> dict[str, Units]:
            line = sorted([*others, (turn, own.process, wants)])
            dealt = fair_shares(limiter.capacity, [each[2] for each in line])
            return {each[1]: share for each, share in zip(line, dealt, strict=True)}

        shares, has_had_turn = shares_at(own.turn), limiter.begun > self._begun_before_turn
        is_new = not any((*own.wants, *own.holds))
        is_in_the_way = any(not all(shares[process]) for _, process, _ in others)
        if is_new or (is_in_the_way and has_had_turn and now >= self._turn_began + _TICK):
            self._turn_began, self._begun_before_turn = now, limiter.begun
            return last + 1, shares_at(last + 1)[own.process]
        return own.turn, shares[own.process]

    def _left_by_others(self) -> Units:
        holds = [said.holds for said, _ in self._others.values()]
        return Units(
            *(max(0, most - sum(each[at] for each in holds)) for at, most in enumerate(self._limiter.capacity))
        )

    async def _say(self, writer: Writer, turn: int, wants: Units, holds: Units, lease: float) -> int:
        """Returns the record's offset. Its beats outlast its lease."""
        lasts, serial = lease + TRAVEL + self._limiter.period, self._said.serial + 1
        news = {"serial": serial, "turn": turn, "wants": wants, "holds": holds, "lasts": lasts}
        self._said, self._said_at = self._said.model_copy(update=news), self._now()
        record: Outgoing = self._said.process.encode(), self._said.model_dump_json().encode(), []
        return (await writer.write({self._partition: [record]}))[self._partition]

    async def _read_until(self, reader: Reader, end: int) -> None:
        changed = self._limiter.changed
        try:
            async with asyncio.timeout(_LEASE):
                self._read(reader)
                while reader.positions[self._partition] < end:
                    await changed.wait()
                    changed.clear()
                    self._read(reader)
        except TimeoutError:
            raise Unavailable(f"It could not be read within {_LEASE:g} s. {reader.trouble()}".strip()) from None

    def _read(self, reader: Reader) -> None:
        for _, records in reader.take():
            for record in records:
                with contextlib.suppress(ValidationError):
                    if (said := _Said.model_validate_json(record.value or b"")).types & self._said.types:
                        self._note(said, record)
        now = self._now()
        self._others = {process: each for process, each in self._others.items() if each[1] > now}

    def _note(self, said: _Said, record: Record) -> None:
        if said.process == self._said.process:
            if said.serial == self._said.serial:
                self._free = self._left_by_others()
        elif said.process not in self._others or said.serial > self._others[said.process][0].serial:
            # By this process's own clock, unless the record is plainly old.
            age = max(0, (self._log.now() - record.timestamp) / 1000 - _CLOCKS_DIFFER)
            self._others[said.process] = said, self._now() + said.lasts - age
            if not any((*said.wants, *said.holds)) or age >= said.lasts:
                del self._others[said.process]


def fair_shares(capacity: Units, wants: Sequence[Units]) -> list[Units]:
    """Where there is too little for all, the first come first. Beats follow places, being useless without."""
    places = _dealt(capacity.places, [each.places for each in wants], [1] * len(wants))
    return list(map(Units, places, _dealt(capacity.beats, [each.beats for each in wants], places), strict=True))


def _dealt(total: int, wants: list[int], weights: list[int]) -> list[int]:
    """By weight, to each no more than it wants. What is then left is dealt too, to be at hand for the next calls."""
    shares = [0] * len(wants)
    for most in wants, [total] * len(wants):
        while (left := total - sum(shares)) and (
            hungry := [i for i, w in enumerate(weights) if w and shares[i] < most[i]]
        ):
            portion = left / sum(weights[i] for i in hungry)
            for i in hungry:
                given = min(max(1, int(portion * weights[i])), most[i] - shares[i], left)
                shares[i], left = shares[i] + given, left - given
    return shares


def _least(a: Units, b: Units) -> Units:
    return Units(*map(min, a, b, strict=True))


def _most(a: Units, b: Units) -> Units:
    return Units(*map(max, a, b, strict=True))
