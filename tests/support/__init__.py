"""What the tests share."""

from tests.support.cluster import Cluster
from tests.support.tools import kafka_tool, kcat, require
from tests.support.waiting import until, until_async

__all__ = ["Cluster", "kafka_tool", "kcat", "require", "until", "until_async"]
