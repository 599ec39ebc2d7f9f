"""Why a local broker did not start."""

from sagabus.errors import SagabusError


class BrokerError(SagabusError):
    """The local Kafka could not be fetched or started."""


class ToolchainMissingError(BrokerError):
    """This machine has no Java 25 or later, or needs Maven and has none."""


class PortInUseError(BrokerError):
    """Another process listens on a port that the broker needs."""
