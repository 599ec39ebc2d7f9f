"""The engine on a worker: the table of runs, and the answers to questions about it."""

from sagabus.tracker.service import Tracker

__all__ = ["Tracker"]
