import random
from collections import Counter

import pytest

from sagabus.log.assignment import Share, Standing, assign
from sagabus.log.kafka import shares
from sagabus.log.member import Member


class Puppet(Member):
    def __init__(self, host):
        super().__init__(host)
        self.host, self.held, self.standbys, self.receive = host, self._held, {}, self._accept

    def tell(self):
        self.stand_by(self.standbys)
        return super().tell()

    def _rebalance(self):
        """The group has one at every step."""


class Group:
    """Members that warm and release one partition at a time, in any order, with a rebalance after each."""

    def __init__(self, partitions, chance):
        self.partitions, self.chance, self.members = partitions, chance, {}
        self.cold_takeovers = self.moves = 0

    def rebalance(self):
        told = {name: member.tell() for name, member in self.members.items()}
        for name, share in assign(self.partitions, told).items():
            member = self.members[name]
            others = {p for other in self.members.values() if other is not member for p in other.held}
            assert not others & share.assigned, "taken from under its holder"
            assert not share.assigned & share.standbys
            for partition in share.assigned - member.held:
                self.moves += 1
                self.cold_takeovers += member.standbys.get(partition) != "warm"
            member.receive(share)
            member.standbys = {p: member.standbys.get(p, "warming") for p in share.standbys - member.held}

    def step(self):
        self.rebalance()
        members = self.members.values()
        work = [(m, p) for m in members for p in sorted(m.held - m.share.assigned)]
        work += [(m, p) for m in members for p, warmth in m.standbys.items() if warmth == "warming"]
        if not work:
            return False
        member, partition = self.chance.choice(work)
        if partition in member.held:
            member.release(partition)
            member.standbys |= dict.fromkeys({partition} & member.share.standbys, "warming")
        else:
            member.standbys[partition] = "warm"
        return True

    def settle(self):
        for _ in range(8 * self.partitions + 8):
            if not self.step():
                return
        pytest.fail("It never settles.")

    def join(self, host=""):
        member = self.members[f"{self.chance.random()}"] = Puppet(host)
        return member

    def stop(self, name):
        member = self.members[name]
        member.standbys = {}
        member.retire()
        while member.held:
            self.step()
        del self.members[name]


SIZES = [1, 2, 4, 7, 12]


@pytest.mark.parametrize("partitions", [*SIZES, 24])
def test_any_coming_and_going_settles_evenly_with_one_standby_for_each_partition(partitions):
    group = Group(partitions, chance := random.Random(partitions))
    group.join()
    for _ in range(120):
        for name in chance.sample(sorted(group.members), chance.randrange(min(3, len(group.members)))):
            del group.members[name]
        for _ in range(chance.randrange(3)):
            group.join()
        if chance.random() < 0.3:  # the next change comes in the middle of this one
            for _ in range(chance.randrange(partitions)):
                group.step()
            continue
        group.settle()
        given = [member.share for member in group.members.values()]
        assert Counter(p for share in given for p in share.assigned) == dict.fromkeys(range(partitions), 1)
        assert max(len(share.assigned) for share in given) - min(len(share.assigned) for share in given) <= 1
        standbys = Counter(p for share in given for p in share.standbys)
        assert standbys == dict.fromkeys(range(partitions) if len(given) > 1 else (), 1)
        assert max(len(share.standbys) for share in given) <= 2 * -(-partitions // len(given))
        assert not any(share.awaited or share.exposed for share in given)
        group.rebalance()
        assert [member.share for member in group.members.values()] == given


@pytest.mark.parametrize("surge", [True, False], ids=["new before old", "old before new"])
@pytest.mark.parametrize("processes", [2, 3, 5])
@pytest.mark.parametrize("partitions", SIZES)
def test_a_deploy_that_waits_for_each_newcomer_never_gives_a_partition_to_a_cold_member(partitions, processes, surge):
    group = Group(partitions, random.Random(f"{partitions} {processes}"))
    for _ in range(processes):
        group.join()
    group.settle()
    group.cold_takeovers = 0
    for _ in range(3):
        for old in list(group.members):
            if not surge:
                group.stop(old)
            new = group.join()
            while group.step() and (new.share.awaited or new.share.exposed):
                pass
            if surge:
                group.stop(old)
    group.settle()
    assert group.cold_takeovers == 0


@pytest.mark.parametrize("processes", [2, 3, 5])
@pytest.mark.parametrize("partitions", SIZES)
def test_after_a_crash_each_partition_goes_to_its_standby_and_a_join_moves_the_fewest(partitions, processes):
    group = Group(partitions, random.Random(f"{partitions} {processes}"))
    for _ in range(processes):
        group.join()
    group.settle()
    for name in list(group.members):
        group.cold_takeovers = 0
        del group.members[name]
        group.settle()
        group.moves, _ = 0, group.join()
        group.settle()
        assert (group.cold_takeovers, group.moves) == (0, partitions // processes)


@pytest.mark.parametrize("partitions", SIZES)
def test_a_host_can_be_lost_with_all_its_processes(partitions):
    group = Group(partitions, chance := random.Random(partitions))
    for turn in range(40):
        for host in [f"{turn}"] if turn else ["first", "second"]:
            for _ in range(chance.randint(1, 3)):
                group.join(host)
        group.settle()
        given = [member.share for member in group.members.values()]
        group.rebalance()
        assert [member.share for member in group.members.values()] == given
        lost, group.cold_takeovers = chance.choice(list(group.members.values())).host, 0
        group.members = {name: member for name, member in group.members.items() if member.host != lost}
        group.settle()
        assert group.cold_takeovers == 0


def assigned(partitions, **members):
    return {name: sorted(share.assigned) for name, share in assign(partitions, members).items()}


def serving(*partitions):
    return Standing(frozenset(partitions))


def test_a_partition_that_two_claim_goes_to_one():
    assert assigned(2, a=serving(0), b=serving(0)) == {"a": [0], "b": [1]}


def test_a_claim_on_a_partition_that_does_not_exist_is_ignored():
    assert assigned(2, a=serving(1, 5)) == {"a": [0, 1]}


def test_a_retiring_member_is_given_nothing_and_what_it_holds_is_given_to_nobody():
    old = Standing(releasing=frozenset([0]), retiring=True)
    assert assigned(3, old=old, a=serving(1), b=serving()) == {"old": [], "a": [1], "b": [2]}
    assert assigned(2, old=old) == {"old": []}


def test_a_standby_that_fails_keeps_nobody_else_from_settling():
    old, new = Standing(frozenset([0]), warm=frozenset([1])), Standing(frozenset([1]), warming=frozenset([0]))
    assert assign(2, {"old": old, "new": new})["old"].exposed == {0}
    assert not assign(2, {"old": old, "new": Standing(frozenset([1]), failing=frozenset([0]))})["old"].exposed


def test_a_holder_that_has_lost_its_store_gives_way_only_to_a_warm_standby():
    one = frozenset([0])
    assert assigned(1, a=Standing(one, failing=one), b=Standing(warming=one)) == {"a": [0], "b": []}
    assert assigned(1, a=Standing(one, failing=one), b=Standing(warm=one)) == {"a": [], "b": []}
    assert assigned(1, a=Standing(warming=one), b=Standing(warm=one)) == {"a": [], "b": [0]}


def test_a_standing_and_a_share_survive_their_trip_through_kafka():
    told = Standing(*(frozenset(each) for each in ([0, 11], [1], [2, 3], [4], [5])), retiring=True, host="a b")
    assert shares.read_standing(shares.pack_standing("topic", told)) == told
    share = Share(frozenset([0, 11]), frozenset([1]), frozenset([2]), frozenset([3]))
    assert shares.read_share(shares.pack_share("topic", share)) == share
