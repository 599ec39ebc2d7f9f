"""A member's standing and its share, inside the records of Kafka's consumer protocol, which its tools can show.

A standing is a JSON list, with a number for each partition that is served, and a text for everything else.
"""

import orjson
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from sagabus.log.assignment import Share, Standing

_STANDING_SETS = "releasing", "warm", "warming", "failing"
_SHARE_SETS = "standbys", "awaited", "exposed"
_RETIRING, _HOST = "retiring", "host"


def pack_standing(topic: str, standing: Standing) -> bytes:
    notes = [f"{name} {partition}" for name in _STANDING_SETS for partition in getattr(standing, name)]
    items = [*standing.serving, *notes, *[_RETIRING] * standing.retiring, f"{_HOST} {standing.host}"]
    return bytes(ConsumerProtocolMemberMetadata(0, [topic], orjson.dumps(items)).encode())


def read_standing(data: bytes) -> Standing:
    items = orjson.loads(ConsumerProtocolMemberMetadata.decode(data).user_data)
    notes = [item.partition(" ") for item in items if isinstance(item, str)]
    sets = {name: frozenset(int(number) for kind, _, number in notes if kind == name) for name in _STANDING_SETS}
    serving = frozenset(item for item in items if isinstance(item, int))
    host = "".join(name for kind, _, name in notes if kind == _HOST)
    return Standing(serving, **sets, retiring=_RETIRING in items, host=host)


def pack_share(topic: str, share: Share) -> bytes:
    rest = orjson.dumps({name: sorted(getattr(share, name)) for name in _SHARE_SETS})
    return bytes(ConsumerProtocolMemberAssignment(0, [(topic, sorted(share.assigned))], rest).encode())


def read_share(data: bytes) -> Share:
    share = ConsumerProtocolMemberAssignment.decode(data)
    rest = orjson.loads(share.user_data or b"{}")
    assigned = frozenset(each.partition for each in share.partitions())
    return Share(assigned, **{name: frozenset(rest.get(name, ())) for name in _SHARE_SETS})
