"""The log in memory, with real partitions, offsets, aborts and fencing, so that the production worker runs on it."""

from sagabus.log.memory.cluster import MemoryCluster
from sagabus.log.memory.log import MemoryLog

__all__ = ["MemoryCluster", "MemoryLog"]
