"""A saga runtime for Python on Apache Kafka."""

from sagabus.app import App
from sagabus.client import Client, Received, Run
from sagabus.errors import (
    BadInput,
    Conflict,
    DefinitionError,
    HandlerError,
    NotFound,
    Refused,
    SagabusError,
    TooLarge,
    Unavailable,
)
from sagabus.participant import Context, Middleware, Participant
from sagabus.plan.edges import START, Step, any_of
from sagabus.plan.nodes import From, RunInfo
from sagabus.plan.retry import Retry
from sagabus.plan.saga import Saga
from sagabus.settings import Settings
from sagabus.wire.builtin import Cause, Compensated, Completed, Errored, Fail, Failed, Partial, Payload, Started, Stuck
from sagabus.wire.messages import Command, Event, Failure
from sagabus.wire.requests import Outcome, RunStatus

__all__ = [
    "START",
    "App",
    "BadInput",
    "Cause",
    "Client",
    "Command",
    "Compensated",
    "Completed",
    "Conflict",
    "Context",
    "DefinitionError",
    "Errored",
    "Event",
    "Fail",
    "Failed",
    "Failure",
    "From",
    "HandlerError",
    "Middleware",
    "NotFound",
    "Outcome",
    "Partial",
    "Participant",
    "Payload",
    "Received",
    "Refused",
    "Retry",
    "Run",
    "RunInfo",
    "RunStatus",
    "Saga",
    "SagabusError",
    "Settings",
    "Started",
    "Step",
    "Stuck",
    "TooLarge",
    "Unavailable",
    "any_of",
]
