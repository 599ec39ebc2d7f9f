"""How a group shares partitions: evenly, moving as few as it can, and only to a member that has a warm standby.

A partition's **heir** is the member that is to have it in the end. Until the heir's standby is warm, the holder goes on
serving. The partition is then assigned to nobody until the holder has released it. A holder that has lost its store
gives way to any warm standby.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

StandbyState = Literal["warming", "warm", "failing"]


@dataclass(frozen=True)
class Standing:
    """What a member tells the group."""

    serving: frozenset[int] = frozenset()
    releasing: frozenset[int] = frozenset()
    """No longer assigned to it, and not yet released."""
    warm: frozenset[int] = frozenset()
    warming: frozenset[int] = frozenset()
    failing: frozenset[int] = frozenset()
    """Its standbys that fail, and the partitions that it serves and has just lost the store of."""
    retiring: bool = False
    host: str = ""

    def readiness(self, partition: int) -> int:
        """The higher, the sooner it could serve the partition."""
        if partition in self.failing:
            return _COLD
        if partition in self.warm or partition in self.serving or partition in self.releasing:
            return _WARM
        return _WARMING if partition in self.warming else _COLD

    def is_news_since(self, told: Standing) -> bool:
        """Whether the group waits to hear it. The rest can wait for a rebalance that has another cause."""
        return bool(self.warm - told.warm or self.failing - told.failing)


@dataclass(frozen=True)
class Share:
    """What the group tells a member."""

    assigned: frozenset[int] = frozenset()
    standbys: frozenset[int] = frozenset()
    awaited: frozenset[int] = frozenset()
    """On their way to this member."""
    exposed: frozenset[int] = frozenset()
    """Those that have a standby, in any member, which is neither warm nor failing."""


NO_SHARE = Share()
"""That of a member which is not in the group."""

_COLD, _WARMING, _WARM = range(3)


def assign(partitions: int, members: Mapping[str, Standing]) -> dict[str, Share]:
    staying = {name: members[name] for name in sorted(members) if not members[name].retiring}
    if not staying:
        return dict.fromkeys(members, Share())
    # If two claim a partition, the first has it.
    holders = {each: name for name in reversed(staying) for each in staying[name].serving if 0 <= each < partitions}
    heirs = _heirs(partitions, staying, holders)
    seconds = _seconds(staying, heirs)
    in_transit = {each for member in members.values() for each in member.releasing}
    assigned: dict[str, set[int]] = {name: set() for name in members}
    standbys: dict[str, set[int]] = {name: set() for name in members}
    for partition, heir in heirs.items():
        readiness = {name: member.readiness(partition) for name, member in staying.items()}
        owner = holders.get(partition)
        if owner is None and partition not in in_transit:
            owner = max(readiness, key=lambda name: (readiness[name], name == heir, -len(assigned[name])))
        elif owner:
            has_warm_heir = owner != heir and readiness[heir] == _WARM
            if has_warm_heir or (partition in staying[owner].failing and _WARM in readiness.values()):
                owner = None
        if owner:
            assigned[owner].add(partition)
        keepers = {heir, seconds.get(partition, heir)} - {owner}
        if all(readiness[name] < _WARM for name in keepers):
            # A warm standby stays until the one that replaces it is warm.
            keepers.update([name for name in readiness if readiness[name] == _WARM and name != owner][:1])
        for name in keepers:
            standbys[name].add(partition)
    exposed = frozenset(p for name, member in staying.items() for p in standbys[name] - member.warm - member.failing)
    awaited = {name: frozenset(p for p in heirs if heirs[p] == name) - assigned[name] for name in members}
    return {
        name: Share(frozenset(assigned[name]), frozenset(standbys[name]), awaited[name], exposed) for name in members
    }


def _heirs(partitions: int, members: Mapping[str, Standing], holders: Mapping[int, str]) -> dict[int, str]:
    """Those with too few take what is free, or what others have too many of: first what they are readiest for."""
    load, (even, extra) = Counter(holders.values()), divmod(partitions, len(members))
    ranked = sorted(members, key=lambda name: -load[name])
    room = {name: even + (rank < extra) - load[name] for rank, name in enumerate(ranked)}
    takers, heirs = [name for name in ranked if room[name] > 0], {}
    for least in _WARM, _WARMING, _COLD:
        for partition in sorted(range(partitions), key=holders.__contains__):
            holder = holders.get(partition)
            if partition in heirs or (holder and room[holder] >= 0):
                continue
            if taker := next((n for n in takers if room[n] and members[n].readiness(partition) >= least), None):
                heirs[partition] = taker
                room[taker] -= 1
                if holder:
                    room[holder] += 1
    return {partition: heirs.get(partition) or holders[partition] for partition in range(partitions)}


def _seconds(members: Mapping[str, Standing], heirs: Mapping[int, str]) -> dict[int, str]:
    """Who is to have each partition's standby in the end: a member on another host than its heir, if there is one.

    A standby stays where it is, unless that member has too many.
    """
    most, load, owned = -(-len(heirs) // len(members)), Counter[str](), Counter(heirs.values())
    seconds: dict[int, str] = {}
    for least in _WARM, _WARMING, _COLD:
        for partition, heir in heirs.items():
            if partition in seconds:
                continue
            elsewhere = [name for name in members if members[name].host != members[heir].host]
            ready = {name: members[name].readiness(partition) for name in elsewhere or members if name != heir}
            if fit := [name for name in ready if least == _COLD or (ready[name] >= least and load[name] < most)]:
                best = min(fit, key=lambda name: (load[name] >= most, -ready[name], load[name] + owned[name]))
                seconds[partition] = best
                load[best] += 1
    return seconds
