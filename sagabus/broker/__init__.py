"""A real Apache Kafka on loopback, for development and tests."""

from sagabus.broker.errors import BrokerError, PortInUseError, ToolchainMissingError
from sagabus.broker.jars import KAFKA_VERSION
from sagabus.broker.java import java_command
from sagabus.broker.node import Broker, new_cluster_id
from sagabus.broker.ports import HOST, free_ports

__all__ = [
    "HOST",
    "KAFKA_VERSION",
    "Broker",
    "BrokerError",
    "PortInUseError",
    "ToolchainMissingError",
    "free_ports",
    "java_command",
    "new_cluster_id",
]
