"""Testing sagas with no broker: a sandbox on virtual time, and a simulator that tries every trouble."""

from sagabus.testing.dialogue import Sent
from sagabus.testing.sandbox import Sandbox
from sagabus.testing.simulation import Finding, Report, Trial, simulate

__all__ = ["Finding", "Report", "Sandbox", "Sent", "Trial", "simulate"]
