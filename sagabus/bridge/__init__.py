"""Topics and services that know nothing of sagabus."""

from sagabus.bridge.bridge import Bridge
from sagabus.bridge.records import Mapped, Record

__all__ = ["Bridge", "Mapped", "Record"]
