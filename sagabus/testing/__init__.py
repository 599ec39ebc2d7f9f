"""Testing sagas with no broker: a sandbox on virtual time, and a simulator that tries every trouble."""

from sagabus.testing.dialogue import Sent
from sagabus.testing.sandbox import Sandbox

__all__ = ["Sandbox", "Sent"]
