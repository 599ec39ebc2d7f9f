"""A second start with a run's ProcessId, after a deploy or from another language."""

import itertools
import json
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, create_model

from sagabus import Command, Conflict, Saga, Started
from tests.cases.kit import reasons


def start_class(**fields):
    return create_model("Order", __base__=Command, __cls_kwargs__={"type": "job.order"}, **fields)


def saga_of(start, version="1.0.0"):
    saga = Saga("job", version=version, start=start)
    saga.sleep(10)
    return saga


def write(box, *bodies):
    for body in bodies:
        box.write("sagabus.job.commands", b"p", json.dumps(body).encode(), [("ce_type", b"job.order")])
    box.advance()


@pytest.mark.parametrize("seconds", [0, 60], ids=["running", "ended"])
@pytest.mark.parametrize("added", [(int, 3), (UUID, Field(default_factory=uuid4))], ids=["constant", "drawn"])
def test_a_default_that_a_patch_added_is_no_conflict(sandbox, added, seconds):
    old, new = start_class(price=Decimal), start_class(price=Decimal, added=added)
    box = sandbox(saga_of(old))
    box.start(old(price="5.00"), "p")
    box.advance(seconds)
    box.deploy(saga_of(new, "1.0.1"))
    assert box.result(box.start(new(price=5), "p")).status == "completed"
    assert len(box.sent(Started)) == 1


def test_a_conflict_names_the_field_and_warns_of_another_process_id(sandbox):
    order = start_class(prices=list[Decimal])
    box = sandbox(saga_of(order))
    box.start(order(prices=[1, 2]), "p")
    with pytest.raises(Conflict, match=r'field "prices.1" differs.*another ProcessId would carry it out twice'):
        box.result(box.start(order(prices=[1, 3]), "p"))


def test_a_factory_that_repeats_itself_is_no_conflict(sandbox):
    shards = (number // 3 for number in itertools.count())
    box = sandbox(saga_of(start_class(a=int, b=int, shard=(int, Field(default_factory=shards.__next__)))))
    write(box, {"a": 1, "b": 2}, *10 * [{"b": 2, "a": 1}])
    assert (reasons(box), len(box.sent(Started))) == ([], 1)


def test_a_drawn_field_in_a_set_hides_no_other_field(sandbox):
    class Item(BaseModel, frozen=True):
        sku: str
        id: UUID = Field(default_factory=uuid4)

    box = sandbox(saga_of(start_class(items=frozenset[Item])))
    write(box, {"items": [{"sku": "a"}, {"sku": "b"}]}, {"items": [{"sku": "b"}, {"sku": "a"}]})
    assert reasons(box) == []
    write(box, {"items": [{"sku": "a"}, {"sku": "c"}]})
    assert 'field "items" differs' in reasons(box)[0]
