"""The simulator: the production worker, engine and participants on virtual time, with trouble at every turn."""

from sagabus.testing.simulation.explore import Finding, Report, simulate
from sagabus.testing.simulation.trial import Trial

__all__ = ["Finding", "Report", "Trial", "simulate"]
