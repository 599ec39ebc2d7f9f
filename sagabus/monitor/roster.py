"""The services that sagas depend on, and what each of them reads, going by the sagas' graphs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from sagabus.log.base import Record
from sagabus.log.meta import Fact
from sagabus.plan.local import local_service
from sagabus.tracker.deploys import locks_in
from sagabus.wire import headers as h
from sagabus.wire.messages import BUILT_IN, service_of
from sagabus.wire.routing import Channel, address_of
from sagabus.worker.service import Address

_OWN_INPUTS: tuple[Channel, ...] = ("commands", "forwarded", "repairs", "queries")


class Listing(NamedTuple):
    name: str
    kind: Literal["tracker", "participant", "lock"]
    heard: frozenset[str] = frozenset()
    """The services whose events it reads. No graph says which those are for a participant."""
    awaited: frozenset[str] = frozenset()
    """The types of event that it takes although they answer none of its commands."""

    def inputs(self) -> list[Address]:
        return [*((self.name, channel) for channel in _OWN_INPUTS), *((each, "events") for each in sorted(self.heard))]

    def takes(self, topic: str, record: Record) -> bool:
        """A participant's events are mostly answers to others."""
        return (
            address_of(topic)[1] != "events"
            or h.last(record.headers, h.TRANSACTION_ID).startswith(f"{h.TRACKED}{self.name}:".encode())
            or h.last(record.headers, h.TYPE).decode(errors="replace") in self.awaited
        )


def roster(plans: Mapping[str, Sequence[Fact]]) -> list[Listing]:
    """From the plans of each saga's versions that are in use: the trackers, and then participants and locks."""
    trackers, participants = [], set[str]()
    for saga, facts in plans.items():
        steps = [step for fact in facts for step in fact["graph"]["steps"].values()]
        commanded = _services(saga, (each for step in steps for each in (*step["sends"], *step["compensations"])))
        awaited = {each for step in steps for each in step["awaits"]}
        awaited |= {fact["graph"]["start"] for fact in facts if not fact["starts_with_command"]}
        heard = commanded | _services(saga, awaited) | locks_in(facts)
        trackers.append(Listing(saga, "tracker", heard, frozenset(awaited)))
        participants |= commanded
    return [
        *trackers,
        *(Listing(name, "participant") for name in sorted(participants - plans.keys())),
        *(Listing(name, "lock") for name in sorted(locks_in(fact for facts in plans.values() for fact in facts))),
    ]


def _services(saga: str, types: Iterable[str]) -> frozenset[str]:
    return frozenset(map(service_of, types)) - {BUILT_IN, local_service(saga)}
