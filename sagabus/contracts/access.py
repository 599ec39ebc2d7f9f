"""The topics that services need, and the least that Kafka must let each of them and their clients do."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sagabus.claims.locks import LockService
from sagabus.tracker import Tracker
from sagabus.wire.routing import Channel, topic_name
from sagabus.worker.service import Address, Service

_OWN_OUTPUTS: tuple[Channel, ...] = ("events", "replies", "dead", "marks", "state", "meta")

# Reading and writing each imply Describe. DescribeConfigs is for the check of a topic's size limit and cleanup policy.
_READ, _WRITE = ("Read", "DescribeConfigs"), ("Write", "DescribeConfigs")
_ASKING: dict[Channel, tuple[str, ...]] = {"queries": _WRITE, "replies": _READ}


class Acl(NamedTuple):
    user: str
    resource: Literal["topic", "group", "transactional-id"]
    pattern: Literal["literal", "prefixed"]
    name: str
    operations: tuple[str, ...]


def topics_of(services: Iterable[Service], namespace: str) -> list[str]:
    """Those of the namespace. The foreign topics of a source or a sink are their owners' to create."""
    addresses: set[Address] = set()
    for service in services:
        addresses |= {(service.name, channel) for channel in (*service.own_inputs, *_OWN_OUTPUTS)}
        addresses |= {*service.reads, *service.writes}
    return sorted(topic_name(namespace, *address) for address in addresses)


def acls_of(services: Iterable[Service], namespace: str) -> Iterator[Acl]:
    """For a user named after each service, and for a starter and an operator of each saga.

    A lock has no user: the processes of its sagas serve it.
    """
    ordered = sorted((each for each in services if not isinstance(each, LockService)), key=lambda each: each.name)
    trackers = [each for each in ordered if isinstance(each, Tracker)]
    for service in ordered:
        yield from _of_service(service, namespace)
        if isinstance(service, Tracker):
            yield from _to_take_over(service, trackers, namespace)
            yield from _of_clients(service, namespace)


def _to_commit_as(user: str, service: str, namespace: str) -> Acl:
    return Acl(user, "transactional-id", "prefixed", f"{namespace}.{service}.", ("Write",))


def _of_service(service: Service, namespace: str) -> Iterator[Acl]:
    user, served = service.name, [service.name, *(service.locks if isinstance(service, Tracker) else ())]
    for name in served:
        yield Acl(user, "topic", "prefixed", f"{namespace}.{name}.", ("Read", *_WRITE))
        yield Acl(user, "group", "literal", f"{namespace}.{name}", ("Read",))
        yield _to_commit_as(user, name, namespace)
    for addresses, foreign, operations in (
        (service.reads, service.foreign_reads, _READ),
        (service.writes, service.foreign_writes, _WRITE),
    ):
        others = [topic_name(namespace, *address) for address in addresses if address[0] not in served]
        yield from (Acl(user, "topic", "literal", name, operations) for name in sorted({*others, *foreign}))


def _to_take_over(tracker: Tracker, trackers: Iterable[Tracker], namespace: str) -> Iterator[Acl]:
    """A lock's partition moves between the processes of its sagas, and its new owner fences the last one's writer.

    That writer is named after the first of the last owner's locks, which this saga may not take.
    """
    writers = {min(other.locks) for other in trackers if {*other.locks} & {*tracker.locks}}
    yield from (_to_commit_as(tracker.name, name, namespace) for name in sorted(writers - {*tracker.locks}))


def _of_clients(tracker: Tracker, namespace: str) -> Iterator[Acl]:
    # The command line learns from `meta` that a saga exists, and what it takes.
    asking: dict[Channel, tuple[str, ...]] = {**_ASKING, "meta": _READ}
    roles: dict[str, dict[Channel, tuple[str, ...]]] = {
        "starter": {"commands": _WRITE, **asking},
        "operator": {"repairs": _WRITE, **asking, "dead": _READ, "marks": ("Read", *_WRITE)},
    }
    for role, channels in roles.items():
        # No service has a dot in its name, so this user is never a service's.
        user = f"{tracker.name}.{role}"
        # Only a lock knows who holds the key that a run waits for.
        for service, granted in {tracker.name: channels, **dict.fromkeys(tracker.locks, _ASKING)}.items():
            for channel, operations in granted.items():
                yield Acl(user, "topic", "literal", topic_name(namespace, service, channel), operations)
