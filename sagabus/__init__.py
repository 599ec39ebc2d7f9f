"""A saga runtime for Python on Apache Kafka.

Each name is imported when it is first used, so that a module of schemas loads neither Kafka's client nor RocksDB.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagabus.app import App
    from sagabus.blobs.blobs import Blobs
    from sagabus.client import BlockingClient, BlockingRun, Client, Received, Run
    from sagabus.errors import (
        BadInput,
        Conflict,
        DefinitionError,
        Forgotten,
        HandlerError,
        Inaccessible,
        NotFound,
        Refused,
        SagabusError,
        TooLarge,
        Unavailable,
        Unreachable,
    )
    from sagabus.participant import Context, Limit, Middleware, Participant, RetryLater
    from sagabus.plan.declaration import Lock
    from sagabus.plan.edges import START, Step, any_of
    from sagabus.plan.nodes import From, RunInfo
    from sagabus.plan.retry import Retry
    from sagabus.plan.saga import Saga
    from sagabus.settings import Settings
    from sagabus.vault.vault import Vault
    from sagabus.wire.blob import Blob
    from sagabus.wire.builtin import (
        Cause,
        Compensated,
        Completed,
        Errored,
        Fail,
        Failed,
        Partial,
        Payload,
        Started,
        Stuck,
    )
    from sagabus.wire.messages import Command, Event, Failure
    from sagabus.wire.requests import Outcome, RunStatus
    from sagabus.wire.sealed import Sealed

__all__ = [
    "START",
    "App",
    "BadInput",
    "Blob",
    "Blobs",
    "BlockingClient",
    "BlockingRun",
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
    "Forgotten",
    "From",
    "HandlerError",
    "Inaccessible",
    "Limit",
    "Lock",
    "Middleware",
    "NotFound",
    "Outcome",
    "Partial",
    "Participant",
    "Payload",
    "Received",
    "Refused",
    "Retry",
    "RetryLater",
    "Run",
    "RunInfo",
    "RunStatus",
    "Saga",
    "SagabusError",
    "Sealed",
    "Settings",
    "Started",
    "Step",
    "Stuck",
    "TooLarge",
    "Unavailable",
    "Unreachable",
    "Vault",
    "any_of",
]

_HOMES = {
    "app": "App",
    "blobs.blobs": "Blobs",
    "client": "BlockingClient BlockingRun Client Received Run",
    "errors": "BadInput Conflict DefinitionError Forgotten HandlerError Inaccessible NotFound Refused SagabusError "
    "TooLarge Unavailable Unreachable",
    "participant": "Context Limit Middleware Participant RetryLater",
    "plan.declaration": "Lock",
    "plan.edges": "START Step any_of",
    "plan.nodes": "From RunInfo",
    "plan.retry": "Retry",
    "plan.saga": "Saga",
    "settings": "Settings",
    "vault.vault": "Vault",
    "wire.blob": "Blob",
    "wire.builtin": "Cause Compensated Completed Errored Fail Failed Partial Payload Started Stuck",
    "wire.messages": "Command Event Failure",
    "wire.requests": "Outcome RunStatus",
    "wire.sealed": "Sealed",
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = found = getattr(import_module(f"sagabus.{home}"), name)
                return found
        raise AttributeError(f"module 'sagabus' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
