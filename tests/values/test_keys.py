"""Routing keys that have no single spelling, or had two."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from sagabus import BadInput, Context, Participant, Refused
from tests.values.shapes import Depot, Gain, holding, one_of


class Tally(BaseModel):
    count: int = 0


def counting(annotation):
    command, desk = holding(one_of(annotation), key="value"), Participant("desk", state=Tally)

    @desk.handle
    async def count(message: command, ctx: Context) -> None:
        ctx.state.count += 1

    return desk, command


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(set[str], {"a"}), (dict[str, int], {"a": 1}), (tuple[Depot, str], (Depot.NORTH, "a")), (Gain, Gain(1))],
)
def test_a_key_with_no_single_spelling_is_refused(sandbox, annotation, value):
    desk, command = counting(annotation)
    box = sandbox(desk)
    with pytest.raises(BadInput, match=r"no single spelling\. Key by a `str` field"):
        box.wait(box.client.send(command(value=value)))


def test_state_under_two_spellings_of_one_key_is_not_dropped(sandbox):
    desk, command = counting(str)
    box = sandbox(desk)
    for spelling in "1.5", "1.50":
        box.wait(box.client.call(command(value=spelling)))
    with pytest.raises(Refused, match=r"state under both '1\.5' and '1\.50'"):
        box.deploy(counting(Decimal)[0])
