"""Where each source's topic ended when the source first ran. Its history would start runs, and undo old failures."""

from collections.abc import Collection

from sagabus.log.meta import Meta


async def record_beginnings(meta: Meta, topics: Collection[str]) -> None:
    for topic in [topic for topic in topics if topic not in beginnings(meta)]:
        known = meta.topics.known[topic]
        ends = await meta.topics.log.ends([(topic, number) for number in range(known.partitions)])
        offsets = [offset for _, offset in sorted(ends.items())]
        await meta.append([{"kind": "beginning", "name": topic, "id": known.id, "offsets": offsets}])


def beginnings(meta: Meta) -> dict[str, dict[int, int]]:
    """The first fact about a topic holds. A partition added since, or a topic made anew, has no history."""
    first = {fact["name"]: fact for fact in reversed(meta.of_kind("beginning"))}
    return {
        topic: dict(enumerate(fact["offsets"])) if fact["id"] == known.id else {}
        for topic, fact in first.items()
        if (known := meta.topics.known.get(topic))
    }
