"""The replication that keeps a committed record, and what is wrong with a topic that has another."""

from collections.abc import Iterator
from typing import NamedTuple

from sagabus.log.base import TopicInfo

REPLICAS = 3
MIN_IN_SYNC, UNCLEAN_ELECTION = "min.insync.replicas", "unclean.leader.election.enable"


class Hazard(NamedTuple):
    harm: str
    remedy: str
    refused: bool = False
    """It can lose commits, and one command mends it. The others are limits that an operator may have chosen."""

    def describe(self, topics: list[str]) -> str:
        if len(topics) == 1:
            return f"Topic {topics[0]} has {self.harm}. {self.remedy.replace('TOPIC', topics[0])}"
        return f"Topics {', '.join(topics)} have {self.harm}. {self.remedy}"


def safe_config(replicas: int) -> dict[str, str]:
    # A minimum of 2 with two replicas would stop all writes whenever either broker restarts.
    return {MIN_IN_SYNC: "2" if replicas >= REPLICAS else "1", UNCLEAN_ELECTION: "false"}


def hazards(topic: TopicInfo) -> Iterator[Hazard]:
    replicas, least = topic.replicas, topic.min_in_sync
    if topic.unclean_election and replicas > 1:
        harm = f"{UNCLEAN_ELECTION}=true, so a replica that lacks commits can become the leader"
        yield Hazard(harm, _setting(UNCLEAN_ELECTION, replicas), refused=True)
    if least == 1 and replicas >= REPLICAS:
        harm = f"{MIN_IN_SYNC}=1, so a commit can be on one broker alone, and be lost with it"
        yield Hazard(harm, _setting(MIN_IN_SYNC, replicas), refused=True)
    if least and least >= max(2, replicas):
        harm = f"{MIN_IN_SYNC}={least} and a replication factor of {replicas}, so writes stop while any replica is away"
        yield Hazard(harm, _setting(MIN_IN_SYNC, replicas))
    # A single broker is for development, and nothing can be done about it.
    if replicas < REPLICAS and max(replicas, topic.brokers) > 1:
        harm = f"a replication factor of {replicas}, so losing a broker can stop work or lose commits"
        yield Hazard(harm, f"Run {REPLICAS} brokers or more, and add replicas with kafka-reassign-partitions.sh.")


def _setting(option: str, replicas: int) -> str:
    return f"Set it with: kafka-configs.sh --alter --topic TOPIC --add-config {option}={safe_config(replicas)[option]}"
