"""Finding runs by the indexed fields of their starts."""

import dataclasses
import enum
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, NewType

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, RootModel, field_validator
from pydantic.alias_generators import to_camel

from sagabus import BadInput, Command, Saga, Unavailable
from sagabus.client.search import search
from sagabus.tracker import backfill, listing
from tests.cases.kit import DAY, NO, Approved, Desk, problems, step

ID = uuid.UUID("9f1c2d3e-aaaa-4bbb-8ccc-0123456789ab")


class Tier(enum.Enum):
    GOLD = "gold"


class Level(enum.IntEnum):
    HIGH = 2


class Address(BaseModel):
    country: str = "DE"


@dataclasses.dataclass
class Card:
    last: str = "4242"


class Sku(RootModel[str]):
    pass


class Order(Command, type="shop.order"):
    customer: NewType("Customer", str) = "c1"
    address: Address | None = Address()
    number: int = 7
    amount: Decimal = Decimal("1.5")
    tier: Tier = Tier.GOLD
    level: Level = Level.HIGH
    reference: uuid.UUID = ID
    gift: bool = True
    day: date = date(2027, 1, 6)
    at: datetime = datetime(2027, 1, 6, 12, tzinfo=UTC)
    email: Annotated[str, AfterValidator(str.lower)] = "ann@example.com"
    card: Card = Card()
    sku: Sku = Sku("s1")
    aliased: str = Field("a", alias="aliasedName")
    extra: dict[str, Any] = Field(default_factory=lambda: {"channel": "web"})
    lines: list[Address] = Field(default_factory=list)
    counts: dict[Level, int] = Field(default_factory=lambda: {Level.HIGH: 5})
    code: str = "AB-1"
    padding: str = ""

    @field_validator("code")
    @classmethod
    def in_capitals(cls, code):
        return code.strip().upper()

    @property
    def domain(self):
        return self.email.split("@")[1]


def shop(*index, version="1.0.0", waits=False, **options):
    saga = Saga("shop", version=version, start=Order, index=index, **options)
    step(saga, "a")
    if waits:
        saga.wait(Approved)
    return saga


@pytest.fixture
def open_shop(sandbox):
    return lambda saga, **scripts: sandbox(saga, Desk(**scripts).participant, partitions=3)


def found(box, **filters):
    async def collect():
        return [run.process_id async for run in box.client.runs("shop", **filters)]

    return box.wait(collect())


def test_fields_combine_with_each_other_and_with_the_other_filters(open_shop):
    box = open_shop(shop("customer", "address.country", waits=True))
    for name in "c1-DE-a", "c1-DE-b", "c1-FR-a", "c2-DE-a", "c11-DE-a":
        customer, country, _ = name.split("-")
        box.start(Order(customer=customer, address=Address(country=country)), name)
    box.signal(box.client.run("shop", "c1-DE-b"), Approved())
    box.wait(box.client.pause("shop", "c1-FR-a"))
    assert found(box, where={"customer": "c1"}, limit=1) == ["c1-DE-a", "c1-DE-b", "c1-FR-a"]
    assert found(box, where={"customer": "c1", "address.country": "DE"}) == ["c1-DE-a", "c1-DE-b"]
    assert found(box, where={"customer": "c1"}, status="completed") == ["c1-DE-b"]
    assert found(box, where={"address.country": "DE"}, prefix="c2") == ["c2-DE-a"]
    assert found(box, where={"customer": "c1"}, overdue=True) == found(box, where={"customer": "C1"}) == []
    assert found(box, paused=True) == found(box, where={"customer": "c1"}, paused=True) == ["c1-FR-a"]
    assert box.wait(box.client.status("shop", "c2-DE-a")).indexed == {"customer": "c2", "address.country": "DE"}


@pytest.mark.parametrize(
    ("field", "same", "other"),
    [
        ("number", [7, "7", "007", 7.0], 70),
        ("amount", [Decimal("1.50"), "1.50", 1.5], "15"),
        ("tier", [Tier.GOLD, "gold"], "silver"),
        ("level", [Level.HIGH, 2, "2"], 3),
        ("reference", [ID, str(ID).upper(), ID.hex], uuid.UUID(int=1)),
        ("gift", [True, "true"], False),
        ("day", [date(2027, 1, 6), "2027-01-06"], "2027-01-07"),
        ("at", [datetime(2027, 1, 6, 13, tzinfo=timezone(timedelta(hours=1))), "2027-01-06T12:00:00Z"], "noon"),
        ("email", ["Ann@Example.com"], "ann"),
        ("card.last", ["4242", 4242], "04242"),
        ("sku", ["s1", Sku("s1")], "s2"),
        ("aliased", ["a"], "b"),
        ("extra.channel", ["web"], "app"),
        ("code", [" ab-1", "AB-1"], "ab-2"),
        ("counts.2", [5], 2),
    ],
)
def test_a_value_is_found_however_it_is_spelt(open_shop, field, same, other):
    box = open_shop(shop(field))
    box.start(Order(), "p")
    assert [found(box, where={field: value}) for value in [*same, other]] == [["p"]] * len(same) + [[]]


@pytest.mark.parametrize("odd", [{"address": None}, {"customer": ""}, {"customer": "x" * 600}, {"customer": "a\0"}])
def test_a_run_with_no_usable_value_runs_and_is_found_by_its_other_fields(open_shop, odd):
    box = open_shop(shop("customer", "address.country", "number"))
    run = box.start(Order(**odd), "p")
    assert box.result(run).status == "completed"
    assert found(box, where={"number": 7}) == ["p"]
    assert len(box.status(run).indexed) == 2


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        ({"where": {"custmer": "c1"}}, "does not index the field 'custmer'. It indexes: customer."),
        ({"where": {"customer": None}}, "The value of 'customer' must be text that is not empty"),
        ({"where": {"customer": ""}}, "not empty"),
        ({"where": {"customer": ["c1", "c2"]}}, "one value at a time"),
        ({"where": None}, "`where` must map"),
        ({"where": "customer=c1"}, "`where` must map"),
        ({"search": " \n"}, "not empty"),
    ],
)
def test_a_filter_that_cannot_be_meant_is_refused(open_shop, filters, said):
    box = open_shop(shop("customer"))
    with pytest.raises(BadInput, match=said):
        found(box, **filters)


@pytest.mark.parametrize(
    ("index", "said"),
    [
        ("customer", "Give a list"),
        ([7], "Name each field as text"),
        (["custmer"], 'Order has no field "custmer". It has: customer, address,'),
        (["address.city"], 'Address has no field "city". It has: country.'),
        (["customer.id"], 'str has no field "id"'),
        (["address"], 'such as "address.country"'),
        (["lines"], '"lines" holds many values'),
        (["lines.country"], '"lines" holds many values'),
        (["domain"], '"domain" is computed'),
        (["extra"], '"extra" holds many values'),
        ([f"extra.{number}" for number in range(17)], "over the limit of 16"),
    ],
)
def test_an_index_that_cannot_work_is_refused_at_start_up(index, said):
    saga = Saga("shop", version="1.0.0", start=Order, index=index)
    step(saga, "a")
    (problem,) = problems(saga)
    assert said in problem


def test_entries_survive_a_crash_and_expire_with_their_run(open_shop):
    box = open_shop(shop("customer", retention=DAY), a=[NO, "ok"])
    box.start(Order(), "old")
    box.advance(DAY / 2)
    box.start(Order(), "new")
    box.crash()
    assert found(box, where={"customer": "c1"}) == ["new", "old"]
    box.advance(DAY / 2 + 2)
    box.start(Order(customer="c2"), "old")
    assert (found(box, where={"customer": "c1"}), found(box, where={"customer": "c2"})) == (["new"], ["old"])
    box.advance(2 * DAY)
    stores = [box._stores.open("shop", number) for number in range(3)]
    assert [key for store in stores for key, _ in store.scan(b"w", b"x")] == []


@pytest.mark.parametrize("later", [["1.0.1"], ["1.0.0", "1.1.0"], ["2.0.0"]])
def test_a_field_added_later_covers_the_runs_that_are_stored(sandbox, monkeypatch, later):
    monkeypatch.setattr(backfill, "_REWRITTEN", 2)
    desk = Desk().participant
    box = sandbox(shop("number", waits=True, keep_payloads=False), desk, partitions=2)
    names = [f"p{number}" for number in range(10)]
    for number, name in enumerate(names):
        run = box.start(Order(padding="x" * 9000 * (number % 3)), name)
        if number % 2:
            box.signal(run, Approved())
    box.signal(box.client.run("shop", "early"), Approved())
    sagas = [shop(*["customer"] * (version == later[-1]), version=version, waits=True) for version in later]
    box.deploy(*sagas, desk)
    assert found(box, where={"customer": "c1"}) == names
    assert box.wait(box.client.counts("shop"))["completed"] == 5
    # An older process takes no field away, and a newer one adds it to the runs that the older began.
    box.deploy(shop(waits=True), desk)
    box.start(Order(), "q")
    assert box.wait(box.client.status("shop", "p0")).indexed == {"number": "7", "customer": "c1"}
    box.deploy(*sagas, desk)
    assert found(box, where={"customer": "c1"}) == [*names, "q"]


def test_an_index_that_is_not_whole_yet_gives_no_answer(open_shop, monkeypatch):
    box = open_shop(shop("number"))
    box.start(Order(), "p")
    monkeypatch.setattr(backfill, "_LOOKED_AT", 0)
    box.deploy(shop("number", "customer"))
    assert found(box, where={"number": 7}) == ["p"]
    for filters in {"where": {"customer": "c1"}}, {"search": "c1"}:
        with pytest.raises(Unavailable, match='still adding "customer" to its index, with 1 stored'):
            found(box, **filters)


def test_a_common_value_does_not_slow_the_search_for_a_rare_one(open_shop, monkeypatch):
    monkeypatch.setattr(listing, "_SCANNED_AT_ONCE", 4)
    box = open_shop(shop("customer", "address.country"))
    for number in range(60):
        box.start(Order(customer=f"c{number % 30}"), f"p{number:02}")
    assert len(found(box, where={"address.country": "DE"}, status="completed", limit=7)) == 60
    before = len(box.cluster.partitions["sagabus.shop.queries", 0].committed(0, 10**9))
    assert found(box, where={"address.country": "DE", "customer": "c29"}, status="completed") == ["p29", "p59"]
    assert len(box.cluster.partitions["sagabus.shop.queries", 0].committed(0, 10**9)) == before + 1


def test_one_text_is_looked_for_everywhere_and_a_miss_is_explained(open_shop):
    box = open_shop(shop("customer", "number"))
    for name, customer in ("7-a", "c1"), ("7", "7"), ("b", "c2"):
        box.start(Order(customer=customer, number=7 if name != "7-a" else 8), name)
        box.advance(1)
    here, absent = box.wait(search(box.client, ["shop", "returns"], "\u200b 7\u00a0\r\n", 10, 5)).sagas
    assert [(run.process_id, run.matched) for run in here.runs] == [
        ("7", ["ProcessId", "customer", "number"]),
        ("b", ["number"]),
        ("7-a", ["ProcessId"]),
    ]
    assert "has never run" in absent.error
    assert not any(".returns." in topic for topic in box.cluster.topics)
    assert box.wait(search(box.client, ["shop"], "7", 2, 5)).sagas[0].more
    note = box.wait(search(box.client, ["shop"], "c", 10, 5)).note
    assert note.startswith("In shop, no ProcessId begins with 'c'. Nor is that the whole value of: customer, number.")
    box.deploy()
    note = box.wait(search(box.client, ["shop"], "c1", 10, 5)).note
    assert note == '"shop" could not be searched, so the run may be there.'


@pytest.mark.parametrize(("stored", "typed"), [("Zoe\u0308", "zo\u00eb"), ("c9 ", "c9"), (str(ID), str(ID).upper())])
def test_a_search_passes_over_what_a_person_cannot_see_and_a_filter_does_not(open_shop, stored, typed):
    box = open_shop(shop("customer"))
    box.start(Order(customer=stored), "p")
    assert (found(box, search=typed), found(box, where={"customer": typed})) == (["p"], [])


def started_by(version, type_name, annotation, index=(), **config):
    body = {"__annotations__": {"customer_id": annotation}, "model_config": ConfigDict(**config)}
    start = type(Command)("Start", (Command,), body, type=type_name)
    saga = Saga("shop", version=version, start=start, index=index)
    saga.sleep(0)
    return saga, start


def test_each_version_reads_the_text_by_its_own_type(sandbox):
    (old, numbered), (new, named) = (
        started_by("1.0.0", "shop.a", int),
        started_by("2.0.0", "shop.b", str, ["customer_id"]),
    )
    box = sandbox(old, new)
    box.start(numbered(customer_id=7), "number")
    box.start(named(customer_id="7"), "other")
    box.start(named(customer_id="007"), "text")
    assert found(box, where={"customer_id": "007"}) == found(box, search="007") == ["number", "text"]


def test_a_field_added_later_covers_a_version_whose_class_is_gone(sandbox):
    old, start = started_by("1.0.0", "shop.c", str, alias_generator=to_camel)
    box = sandbox(old)
    box.result(box.start(start(customerId="c7"), "p"))
    box.deploy(started_by("2.0.0", "shop.d", str, ["customer_id"])[0])
    assert found(box, where={"customer_id": "c7"}) == ["p"]
