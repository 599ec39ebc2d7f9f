"""The topics and ACLs of the services that the shop's checkout does not have."""

from sagabus.app import build_services
from sagabus.contracts.access import acls_of, topics_of
from sagabus.worker.service import Service
from tests.contracts.awkward import chores


class Bridging(Service):
    name, foreign_reads, foreign_writes = "bridge", ["legacy-in"], ["legacy-out"]

    def open(self, batch, meta, unclean):
        raise NotImplementedError


def test_local_steps_need_no_topics_and_no_acls_of_their_own():
    services = build_services([chores])
    names = [*topics_of(services, "ns"), *(acl.name for acl in acls_of(services, "ns"))]
    assert "ns.chores.state" in names
    assert [name for name in names if "chores-local" in name] == []


def test_foreign_topics_get_acls_and_are_not_created():
    assert all(name.startswith("ns.bridge.") for name in topics_of([Bridging()], "ns"))
    granted = {acl.name: acl.operations[0] for acl in acls_of([Bridging()], "ns") if acl.name.startswith("legacy")}
    assert granted == {"legacy-in": "Read", "legacy-out": "Write"}
