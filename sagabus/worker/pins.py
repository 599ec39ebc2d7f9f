"""Noticing that a topic is no longer the one that a service's offsets and rows belong to."""

from collections.abc import Collection

from sagabus.errors import Refused
from sagabus.log.meta import Fact, Meta
from sagabus.log.topics import Topics, channel_of


async def pin(topics: Topics, meta: Meta, service: str, names: Collection[str]) -> None:
    """Record each topic's id the first time that it is used, and refuse any other later."""
    await meta.append([_fact(topics, name, adopted=False) for name in sorted(set(names) - set(pinned(meta)))])
    pins = pinned(meta)
    for name in names:
        if pins[name]["id"] != topics.known[name].id:
            raise recreated(service, name)


async def pin_count(topics: Topics, meta: Meta, service: str) -> None:
    """A new partition has no checkpoint to say that the count has changed, so the count is kept here."""
    refuse_half_moved(meta)
    moves = meta.of_kind("repartition")
    if not moves and not meta.of_kind("partitions"):
        await meta.append([{"kind": "partitions", "partitions": topics.partitions}])
    check_count(topics, service, (moves[-1] if moves else meta.of_kind("partitions")[0])["partitions"])


def refuse_half_moved(meta: Meta) -> None:
    for move in meta.of_kind("repartition")[-1:]:
        if not move["done"]:
            raise Refused(f"The namespace is half moved. Finish with `sagabus repartition {move['partitions']}`.")


def check_count(topics: Topics, service: str, count: int) -> None:
    if count != topics.partitions:
        raise Refused(
            f'The table of "{service}" was written for {count} partitions, and its topics now have '
            f"{topics.partitions}. Stop the workers and use `sagabus repartition`."
        )


async def adopt(topics: Topics, meta: Meta, name: str) -> None:
    """A person's word that the topic now under this name is to be used from its beginning."""
    await meta.append([_fact(topics, name, adopted=True)])


def pinned(meta: Meta) -> dict[str, Fact]:
    pins: dict[str, Fact] = {}
    for fact in meta.of_kind("topic"):
        if fact["adopted"] or fact["name"] not in pins:
            pins[fact["name"]] = fact
    return pins


def recreated(service: str, topic: str) -> Refused:
    remedy = f"`sagabus adopt {service} {topic}`"
    if channel_of(topic) == "state":
        return Refused(
            f'Topic {topic} was deleted and created again, so "{service}" has lost its table and its offsets. Starting '
            f"afresh would handle all retained input a second time. If that is what you want, run {remedy}."
        )
    return Refused(
        f'Topic {topic} was deleted and created again, so what "{service}" had not read of it is lost. To read the new '
        f"topic from its beginning, run {remedy}."
    )


def _fact(topics: Topics, name: str, adopted: bool) -> Fact:
    return {"kind": "topic", "name": name, "id": topics.known[name].id, "adopted": adopted}
