"""Two sagas that share a lock, each with its own user and only the ACLs that `sagabus topics --acls` prints."""

from sagabus import App, Client, Lock, Saga
from sagabus.app import build_services
from sagabus.contracts.access import Acl, acls_of, topics_of
from tests.monitor.market import Refund, Sell, order_id, orders, refund, sale, till
from tests.security.secured import token
from tests.support import until_async

NAMESPACE = "market"


def test_a_lock_has_no_user_and_a_saga_may_fence_those_that_share_it():
    def writers(acls, user):
        return [acl.name for acl in acls if (acl.user, acl.resource) == (user, "transactional-id")]

    services = build_services([sale, refund, till])
    acls = list(acls_of(services, "ns"))
    assert "ns.till.limits" in topics_of(services, "ns")
    assert (writers(acls, "order-lock"), writers(acls, "sale")) == ([], ["ns.sale.", "ns.order-lock."])
    both = Saga("refund", version="1.0.0", start=Refund)
    for lock in Lock("account-lock"), orders:
        both.lock(lock, order_id)
    assert writers(acls_of(build_services([sale, both]), "ns"), "sale")[2:] == ["ns.account-lock."]


async def test_either_saga_serves_the_lock_and_an_operator_learns_the_holder(secured):
    def as_user(user):
        return secured.with_token(lambda: token(user)).model_copy(update={"namespace": NAMESPACE, "partitions": 1})

    services = build_services([sale, refund])
    creating = Acl("admin", "topic", "prefixed", f"{NAMESPACE}.", ("Create", "Describe", "DescribeConfigs"))
    await secured.grant([creating, *acls_of(services, NAMESPACE)])
    async with Client(as_user("admin")) as admin:
        await admin.connection.topics.require(topics_of(services, NAMESPACE))

    async with App(sale, settings=as_user("sale")), Client(as_user("sale.starter")) as starter:
        await starter.start(Sell(order="17"), "sold")
        await until_async(lambda: starter.locks("order-lock", timeout=60), 60)
    async with (
        App(refund, settings=as_user("refund")),
        Client(as_user("refund.starter")) as starter,
        Client(as_user("refund.operator")) as operator,
    ):
        await starter.start(Refund(order="17"), "refunded")

        async def holder():
            return (await operator.status("refund", "refunded", 60)).pending[0].holder

        assert (await until_async(holder, 60)).process_id == "sold"
