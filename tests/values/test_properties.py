"""What holds for any model. A failure names its seed; `SAGABUS_TEST_SEEDS` asks for more of them."""

import contextlib
import json
import os
from collections import Counter
from random import Random

import pytest

from sagabus import BadInput, Conflict, Context, Participant, Saga
from sagabus.testing import Sandbox
from sagabus.wire.codec import decode, decode_value, encode, encode_value
from sagabus.wire.forms import form_of
from sagabus.wire.readings import first_reading
from tests.values.shapes import KEYS, TRAPS, Shape, holding, is_same, random_shape, random_start, respelled

SEEDS = int(os.environ.get("SAGABUS_TEST_SEEDS", 400))


@contextlib.contextmanager
def seeded(seed):
    try:
        yield Random(seed)
    except Exception as error:
        error.add_note(f"Seed {seed}")
        raise


def written(write, shape):
    """None if it is refused, which a sound shape never is."""
    try:
        return write()
    except BadInput:
        if shape.is_sound:
            raise
    return None


def reordered(data, chance):
    if isinstance(data, dict):
        return {key: reordered(data[key], chance) for key in chance.sample(list(data), len(data))}
    return [reordered(each, chance) for each in data] if isinstance(data, list) else data


def as_a_stranger_writes(message, chance):
    """With no defaults, in another order, and with spaces."""
    text = form_of(type(message)).serializer.to_json(message, by_alias=True, exclude_unset=True, warnings=False)
    return json.dumps(reordered(json.loads(text), chance), indent=chance.choice((None, 1))).encode()


def test_a_message_arrives_equal_or_is_refused():
    tally = Counter()
    for seed in range(SEEDS):
        with seeded(seed) as chance:
            shape = random_start(chance)
            for message in [shape.draw(chance) for _ in range(3)]:
                body = written(lambda: encode(message), shape)  # noqa: B023
                assert body is None or is_same(message, decode(shape.annotation, body))
                tally["plain" if form_of(shape.annotation).plain else "checked", body is not None] += 1
    assert tally["checked", True] > SEEDS, tally
    assert min(tally["plain", True], tally["checked", False]) > SEEDS // 10, tally


def test_a_value_of_a_block_or_a_result_arrives_equal_or_is_refused():
    accepted = 0
    for seed in range(SEEDS):
        with seeded(seed) as chance:
            shape = random_shape(chance, 2)
            value = shape.draw(chance)
            if (body := written(lambda: encode_value(value, shape.annotation), shape)) is not None:  # noqa: B023
                assert is_same(value, decode_value(shape.annotation, body))
                accepted += 1
    assert SEEDS * 3 // 4 < accepted < SEEDS


@pytest.mark.parametrize("name", TRAPS)
def test_no_class_that_can_change_a_value_is_taken_for_plain(name):
    """In a random model, some other field usually causes the check. Here the trap is all that could."""
    trap, chance = TRAPS[name], Random(0)
    listed = Shape(list[trap.annotation], lambda chance: [trap.draw(chance)])
    for shape in trap, listed:
        message = holding(shape)(value=shape.draw(chance))
        with pytest.raises(BadInput):
            encode(message)
        with pytest.raises(BadInput):
            encode_value(message.value, shape.annotation)


def test_what_the_first_reading_drew_is_what_every_later_one_sees():
    drew = 0
    for seed in range(SEEDS // 2):
        with seeded(seed) as chance:
            if (shape := random_start(chance)).is_sound:
                cls, given = shape.annotation, as_a_stranger_writes(shape.draw(chance), chance)
                first, stored = first_reading(cls, given)
                assert is_same(first, decode(cls, stored))
                drew += not is_same(first, decode(cls, given))
    assert drew > SEEDS // 20


def test_equal_input_joins_and_other_input_conflicts():
    tally = Counter()
    for seed in range(SEEDS // 4):
        with seeded(seed) as chance:
            shape = random_start(chance)
            message, other = shape.draw(chance), shape.draw(chance)
            if written(lambda: encode(message) + encode(other), shape) is None:  # noqa: B023
                continue
            saga = Saga("job", version="1.0.0", start=shape.annotation)
            saga.sleep(1)
            with Sandbox(saga) as box:
                box.start(message, "p")
                for _ in "while it runs", "after its end":
                    assert box.result(box.start(respelled(message, chance), "p")).status == "completed"
                for _ in range(3):
                    body = as_a_stranger_writes(respelled(message, chance), chance)
                    box.write("sagabus.job.commands", b"q", body, [("ce_type", b"job.random")])
                assert box.result(box.client.run("job", "q")).status == "completed"
                assert box.dead_letters() == []
                tally["joined"] += 1
                if not is_same(message, other):
                    with pytest.raises(Conflict):
                        box.result(box.start(other, "p"))
                    tally["conflicted"] += 1
    assert min(tally["joined"], tally["conflicted"]) > SEEDS // 10, tally


@pytest.mark.parametrize("shape", KEYS, ids=lambda shape: shape.annotation.__name__)
def test_equal_keys_meet_and_others_do_not(shape):
    command, desk, seen, chance = holding(shape, key="value"), Participant("desk"), [], Random(0)

    @desk.handle
    async def note(message: command, ctx: Context) -> None:
        seen.append((message.value, ctx.key))

    with Sandbox(desk, partitions=3) as box:
        for _ in range(20):
            box.wait(box.client.call(command(value=respelled(shape.draw(chance), chance))))
    assert len(seen) == 20
    for value, key in seen:
        assert [other_key == key for _, other_key in seen] == [is_same(value, other) for other, _ in seen]
