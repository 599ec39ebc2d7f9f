import random

import pytest

from sagabus.log.assignment import assign


def settle(partitions, held):
    """Rebalance as members do: each releases what it lost, and asks again."""
    first = assign(partitions, held)
    for member, share in first.items():
        others = {p for other, holding in held.items() if other != member for p in holding}
        assert not others & set(share), "taken from under its holder"
    return assign(partitions, first)


@pytest.mark.parametrize("partitions", [1, 2, 4, 7, 12, 64])
def test_any_coming_and_going_settles_evenly_in_two_rounds_and_moves_the_fewest(partitions):
    chance, held = random.Random(partitions), {"first": []}
    for turn in range(300):
        for member in chance.sample(sorted(held), chance.randrange(min(3, len(held)))):
            del held[member]
        held |= {f"{chance.random()}-{turn}": [] for _ in range(chance.randrange(3))}
        after = settle(partitions, held)
        sizes = sorted(map(len, after.values()))
        assert sorted(p for share in after.values() for p in share) == list(range(partitions))
        assert sizes[-1] - sizes[0] <= 1
        most_that_can_stay = sum(map(min, sizes, sorted(map(len, held.values()))))
        assert sum(len({*held[member]} & {*after[member]}) for member in held) == most_that_can_stay
        assert assign(partitions, after) == {member: sorted(share) for member, share in after.items()}
        held = after


def test_a_partition_that_two_claim_goes_to_one():
    assert assign(2, {"a": [0], "b": [0]}) == {"a": [0], "b": [1]}


def test_a_claim_on_a_partition_that_does_not_exist_is_ignored():
    assert sorted(assign(2, {"a": [1, 5]})["a"]) == [0, 1]


def test_a_retiring_member_is_given_nothing_and_what_it_holds_is_given_to_nobody():
    assert assign(4, {"old": [0], "a": [1], "b": []}, retiring=["old"]) == {"old": [], "a": [1, 2], "b": [3]}
    assert assign(2, {"old": [0]}, retiring=["old"]) == {"old": []}
