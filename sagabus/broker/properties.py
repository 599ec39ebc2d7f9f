"""The settings of a local Kafka node."""

from collections.abc import Mapping

from sagabus.broker.ports import HOST

# Relative to the broker's folder, because Kafka would split an absolute path at any comma in it.
DATA_FOLDER = "data"


def single_node(port: int, controller_port: int) -> dict[str, object]:
    """One KRaft node that is both broker and controller."""
    return {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller_port}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,"
        "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{HOST}:{controller_port}",
        "log.dirs": DATA_FOLDER,
        # A topic made by accident would have the wrong partition count and no compaction.
        "auto.create.topics.enable": False,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        # The default of 50 each delays the first group and the first transaction by seconds.
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.num.partitions": 4,
        # It would leave every partition without a leader while transactions still commit, and Kafka 4.4 then drops
        # their markers. A single node has nobody to hand its partitions to anyway.
        "controlled.shutdown.enable": False,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 500,
        # A node serves only after a few heartbeats, and the default is 2 s.
        "broker.heartbeat.interval.ms": 500,
        # Allocated on the heap at start-up. The default is 128 MiB; this still compacts a million keys a pass.
        "log.cleaner.dedupe.buffer.size": 32 * 2**20,
    }


def render(properties: Mapping[str, object]) -> str:
    """The text of a Java properties file."""
    return "".join(f"{name}={_escape(value)}\n" for name, value in properties.items())


def _escape(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return "".join(char if " " <= char <= "~" and char != "\\" else _utf16_escape(char) for char in text)


def _utf16_escape(char: str) -> str:
    # Java reads the file as Latin-1, and knows other characters only as UTF-16 code units.
    return "".join(f"\\u{unit}" for unit in char.encode("utf-16-be").hex(" ", 2).split())
