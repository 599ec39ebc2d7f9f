"""Search on real Kafka and RocksDB: from the command line, over HTTP, and across deploys and a repartition."""

import os
from decimal import Decimal

import pytest

from sagabus import Command, Event, Saga
from tests.cli.conftest import Desk
from tests.monitor.stage import Stage
from tests.support import until


class Order(Command, type="order.place"):
    customer: str
    amount: Decimal = Decimal("1.5")


class Refund(Command, type="refund.ask"):
    customer: str


class Paid(Event, type="order.paid"): ...


order = Saga("order", version="1.0.0", start=Order, index=os.environ.get("INDEX", "customer").split())
order.wait(Paid)
refund = Saga("refund", version="1.0.0", start=Refund, index=["customer"])
refund.sleep(0)

ORDERS = {f"o{number:02}": Order(customer=f"c{number % 10}") for number in range(30)}
OF_C7 = ["o07", "o17", "o27"]


def open_shop(broker, folder):
    desk = Desk(broker, folder, partitions=2)
    with desk.processes:
        desk.worker = desk.processes.start(__name__).wait_ready()
        desk.ask(lambda client: client.start_many({**ORDERS, "r1": Refund(customer="c7")}))
        until(lambda: len(ids(desk)) == len(ORDERS) and desk("show", "refund", "r1").status == 0, 60)
        yield desk


@pytest.fixture(scope="module")
def shop(broker, tmp_path_factory):
    yield from open_shop(broker, tmp_path_factory.mktemp("shop"))


@pytest.fixture
def own_shop(broker, tmp_path):
    yield from open_shop(broker, tmp_path)


def ids(desk, *filters):
    return [run["process_id"] for run in desk("list", "order", "--json", *filters).lines]


def test_runs_are_listed_and_repaired_by_an_indexed_value(shop):
    assert ids(shop, "--where", "customer=c7") == ids(shop, "--where", " customer = c7 ") == OF_C7
    shop("pause", "order", "--where", "customer=c3", "--yes").ok()
    assert ids(shop, "--paused") == ["o03", "o13", "o23"]
    assert "3 runs took the retry" in shop("retry", "order", "--paused", "--yes").ok().out
    assert "customer=c7" in shop("show", "order", "o07").ok().out
    shop("list", "order", "--where", "country=DE").fails(2, "It indexes: customer.")
    shop("cancel", "order", "--where", "customer=", "--yes").fails(2, "lacks a field or a value")
    shop("list", "order", "--where", "customer=c1", "--where", "customer=c2").fails(2, "two values")


def test_search_looks_through_all_sagas(shop):
    found = [(run["saga"], run["process_id"], run["matched"]) for run in shop("search", " c7\n", "--json").lines]
    assert sorted(found) == [*(("order", id, ["customer"]) for id in OF_C7), ("refund", "r1", ["customer"])]
    assert "ProcessId" in shop("search", "o07").ok().out
    shop("search", "c77").fails(3, "In order, refund, no ProcessId begins with 'c77'")


def test_the_monitor_searches_and_filters(shop, broker, tmp_path):
    with Stage(tmp_path, broker.address, shop.settings.namespace) as stage:
        monitor = stage.monitor("order", "refund", "never-ran").wait_ready()
        runs = monitor.read("/api/runs?saga=order&where.customer=c7&status=running&prefix=")["runs"]
        assert [run["process_id"] for run in runs] == OF_C7
        sagas = monitor.read("/api/search?q=%20c7%C2%A0")["sagas"]
        assert [(len(each["runs"]), bool(each["error"])) for each in sagas] == [(3, False), (1, False), (0, True)]
        assert monitor.read("/api/index") == {"order": ["customer"], "refund": ["customer"]}
        for bad in "where.customer=", "where.customer=c1&where.customer=c2", "where=c7", "where.country=DE":
            assert monitor.request("GET", f"/api/runs?saga=order&{bad}").status == 400
        assert monitor.request("GET", "/api/search?q=%20").status == 400


def test_the_index_survives_a_crash_a_new_field_and_a_repartition(own_shop):
    shop, both = own_shop, ("--where", "customer=c7", "--where", "amount=1.50")
    shop.worker.kill()
    shop.worker.environment["INDEX"] = "customer amount"
    shop.worker.start().wait_ready()
    assert ids(shop, *both) == OF_C7
    shop.worker.stop()
    shop("repartition", 3).ok()
    shop.worker.environment["SAGABUS_PARTITIONS"] = "3"
    shop.worker.start().wait_ready()
    assert ids(shop, *both) == OF_C7
