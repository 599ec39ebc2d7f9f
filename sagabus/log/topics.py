"""The topics of a namespace: how each is configured, creating the missing, and checking the rest."""

from collections import Counter
from collections.abc import Collection

from sagabus.errors import Refused
from sagabus.log.base import Log, TopicInfo, TopicSpec
from sagabus.wire.routing import Channel, topic_name

DEFAULT_PARTITIONS = 4

_MIB, _HOUR = 1024 * 1024, 3_600_000


def _config(mebibytes: int, hours: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "max.message.bytes": str(mebibytes * _MIB),
        "retention.ms": str(hours * _HOUR if hours else -1),
    }


# A compensation carries two payloads, a dead letter a whole record and more, and a row four payloads as text.
CONFIGS: dict[str, dict[str, str]] = {
    "commands": _config(2, 7 * 24),
    "events": _config(2, 7 * 24),
    "forwarded": _config(2, 7 * 24),
    "repairs": _config(2, 7 * 24),
    "queries": _config(2, 7 * 24),
    "replies": _config(8, 1) | {"segment.ms": str(_HOUR)},
    "limits": _config(2, 1) | {"segment.ms": str(_HOUR)},
    "dead": _config(3, 30 * 24),
    "meta": _config(2, 0) | {"retention.bytes": "-1"},
    # A mark must outlast its letter, whose 30 days a repartition can begin anew.
    "marks": _config(2, 0) | {"retention.bytes": "-1"},
    # Kafka never compacts the open segment, so its size bounds the stale rows that a restore must replay.
    "state": {"cleanup.policy": "compact", "max.message.bytes": str(8 * _MIB), "segment.bytes": str(64 * _MIB)},
}

SINGLE = ("meta", "marks", "limits")
"""These have one partition whatever the namespace's count, so that all readers see their records in one order."""


class Topics:
    def __init__(self, log: Log, namespace: str, partitions: int | None = None) -> None:
        self.log = log
        self.namespace = namespace
        self.known: dict[str, TopicInfo] = {}
        self.partitions = partitions or 0
        """The namespace's count: 0 until it has been given or found."""

    def name(self, service: str, channel: Channel) -> str:
        return topic_name(self.namespace, service, channel)

    async def require(self, names: Collection[str]) -> None:
        """Make sure that these topics of the namespace exist, with its partition count."""
        if not (unknown := sorted(name for name in names if name not in self.known)):
            return
        found = await self.log.describe(unknown)
        if not self.partitions:
            counts = {name: topic.partitions for name, topic in found.items()}
            self.partitions = self._usual_count(counts) or self._usual_count(await self.log.partition_counts())
            self.partitions = self.partitions or DEFAULT_PARTITIONS
        self._check_partitions(found)
        if missing := [name for name in unknown if name not in found]:
            await self._check_namespace()
            await self.log.create(
                [TopicSpec(name, self._count_for(name), CONFIGS[channel_of(name)]) for name in missing]
            )
            found |= await self.log.describe(missing)
            self._check_partitions(found)
        self.known |= found

    async def require_writable(self, names: Collection[str]) -> None:
        """Also that they take the largest record that may be written, and keep what they must."""
        await self.require(names)
        try:
            self._check_configs(names)
        except Refused:
            # What is known may be from before the topic was mended, or deleted to be made anew.
            fresh = Topics(self.log, self.namespace, self.partitions)
            await fresh.require(names)
            self.known |= fresh.known
            self._check_configs(names)

    def _check_configs(self, names: Collection[str]) -> None:
        for name in names:
            config, topic = CONFIGS[channel_of(name)], self.known[name]
            if topic.max_bytes < int(config["max.message.bytes"]):
                raise _misconfigured(name, "max.message.bytes", topic.max_bytes, config)
            if topic.cleanup_policy != config["cleanup.policy"]:
                raise _misconfigured(name, "cleanup.policy", topic.cleanup_policy, config)

    async def require_foreign(self, names: Collection[str]) -> None:
        """Topics that belong to someone else are never created, and may have any partition count."""
        self.known |= await self.log.describe(names) if names else {}
        if missing := sorted(set(names) - set(self.known)):
            raise Refused(f"Topic {', '.join(missing)} does not exist. Check the name, or create it first.")

    async def _check_namespace(self) -> None:
        usual = self._usual_count(await self.log.partition_counts())
        if usual and usual != self.partitions:
            raise self._wrong_count(f'Namespace "{self.namespace}"', usual)

    def _usual_count(self, counts: dict[str, int]) -> int:
        ours = Counter(
            count
            for name, count in counts.items()
            if name.count(".") == 2
            and name.startswith(f"{self.namespace}.")
            and channel_of(name) in CONFIGS.keys() - SINGLE
        )
        return min(ours, key=lambda count: (-ours[count], count), default=0)

    def _count_for(self, name: str) -> int:
        return 1 if channel_of(name) in SINGLE else self.partitions

    def _check_partitions(self, topics: dict[str, TopicInfo]) -> None:
        for name, topic in topics.items():
            if channel_of(name) not in SINGLE and topic.partitions != self.partitions:
                raise self._wrong_count(f"Topic {name}", topic.partitions)

    def _wrong_count(self, what: str, count: int) -> Refused:
        return Refused(
            f"{what} has {count} partitions where {self.partitions} are expected, and a namespace has one count. "
            "Leave SAGABUS_PARTITIONS unset to use the namespace's. To change the count, or if partitions were added "
            "by hand, stop the workers and use `sagabus repartition`."
        )


def channel_of(topic: str) -> str:
    return topic.rpartition(".")[2]


def _misconfigured(topic: str, option: str, actual: object, config: dict[str, str]) -> Refused:
    return Refused(
        f"Topic {topic} has {option}={actual}, with which records would be refused or lost. Set it with: "
        f"kafka-configs.sh --alter --topic {topic} --add-config {option}={config[option]}"
    )
