"""How a group shares partitions: evenly, moving as few as it can, and never from under a holder."""

from collections.abc import Collection, Mapping


def assign(
    partitions: int, held: Mapping[str, Collection[int]], retiring: Collection[str] = ()
) -> dict[str, list[int]]:
    """A partition that must move is given to nobody until its holder has released it and asks again."""
    members = sorted(held, key=lambda member: (member in retiring, -len(held[member]), member))
    share, extra = divmod(partitions, len(members) - len(retiring) or 1)
    quotas = {member: 0 if member in retiring else share + (rank < extra) for rank, member in enumerate(members)}
    free = set(range(partitions))
    assigned = {}
    for member in members:
        holding = sorted(free.intersection(held[member]))
        free.difference_update(holding)
        assigned[member] = holding[: quotas[member]]
    for member in members:
        taken = sorted(free)[: quotas[member] - len(assigned[member])]
        free.difference_update(taken)
        assigned[member] += taken
    return assigned
