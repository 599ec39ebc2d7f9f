"""Testing sagas with no broker: a sandbox on virtual time, and a simulator that tries every trouble."""

from importlib import import_module
from typing import TYPE_CHECKING

from sagabus.testing.dialogue import Sent
from sagabus.testing.sandbox import Sandbox

__all__ = ["Finding", "Report", "Sandbox", "Sent", "Trial", "simulate"]

if TYPE_CHECKING:
    from sagabus.testing.simulation import Finding, Report, Trial, simulate
else:

    def __getattr__(name: str) -> object:
        # pytest imports this package into every test run, and most have no use for the simulator.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("sagabus.testing.simulation"), name)
