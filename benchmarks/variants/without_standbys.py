"""Makes the group give no standbys, which no setting does, to show what they cost. Partitions then move cold."""

from collections.abc import Mapping
from dataclasses import replace

from sagabus.log.assignment import Share, Standing, assign
from sagabus.log.kafka import group


def assign_cold(partitions: int, members: Mapping[str, Standing]) -> dict[str, Share]:
    as_if_warm = {name: replace(each, warm=frozenset(range(partitions))) for name, each in members.items()}
    return {name: replace(share, standbys=frozenset()) for name, share in assign(partitions, as_if_warm).items()}


vars(group)["assign"] = assign_cold
