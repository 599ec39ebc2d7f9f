"""Moving a namespace to another partition count."""

from sagabus.repartition.move import Moved, repartition

__all__ = ["Moved", "repartition"]
