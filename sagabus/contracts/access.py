"""The topics that services need, and the least that Kafka must let each of them and their clients do."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from sagabus.tracker import Tracker
from sagabus.wire.routing import Channel, topic_name
from sagabus.worker.service import Address, Service

_OWN_OUTPUTS: tuple[Channel, ...] = ("events", "replies", "dead", "marks", "state", "meta")

# Reading and writing each imply Describe. DescribeConfigs is for the check of a topic's size limit and cleanup policy.
_READ, _WRITE = ("Read", "DescribeConfigs"), ("Write", "DescribeConfigs")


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
    """For a user named after each service, and for a starter and an operator of each saga."""
    for service in sorted(services, key=lambda service: service.name):
        yield from _of_service(service, namespace)
        if isinstance(service, Tracker):
            yield from _of_clients(service.name, namespace)


def _of_service(service: Service, namespace: str) -> Iterator[Acl]:
    user, own = service.name, f"{namespace}.{service.name}"
    yield Acl(user, "topic", "prefixed", f"{own}.", ("Read", *_WRITE))
    yield Acl(user, "group", "literal", own, ("Read",))
    yield Acl(user, "transactional-id", "prefixed", f"{own}.", ("Write",))
    for addresses, foreign, operations in (
        (service.reads, service.foreign_reads, _READ),
        (service.writes, service.foreign_writes, _WRITE),
    ):
        others = [topic_name(namespace, *address) for address in addresses if address[0] != user]
        yield from (Acl(user, "topic", "literal", name, operations) for name in sorted({*others, *foreign}))


def _of_clients(saga: str, namespace: str) -> Iterator[Acl]:
    # The command line learns from `meta` that a saga exists, and what it takes.
    asking: dict[Channel, tuple[str, ...]] = {"queries": _WRITE, "replies": _READ, "meta": _READ}
    roles: dict[str, dict[Channel, tuple[str, ...]]] = {
        "starter": {"commands": _WRITE, **asking},
        "operator": {"repairs": _WRITE, **asking, "dead": _READ, "marks": ("Read", *_WRITE)},
    }
    for role, channels in roles.items():
        for channel, operations in channels.items():
            # No service has a dot in its name, so this user is never a service's.
            yield Acl(f"{saga}.{role}", "topic", "literal", topic_name(namespace, saga, channel), operations)
