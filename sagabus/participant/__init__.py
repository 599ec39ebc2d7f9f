"""Handlers of commands and events: one key at a time, many keys at once, each answer recorded."""

from sagabus.participant.context import Context
from sagabus.participant.declarations import Middleware
from sagabus.participant.limits import Limit, RetryLater
from sagabus.participant.original import Original
from sagabus.participant.participant import Participant

__all__ = ["Context", "Limit", "Middleware", "Original", "Participant", "RetryLater"]
