"""A store in which a handler's own writes and its answer commit together. `sagabus.transactional` implements it."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from sagabus.participant.call import Call
from sagabus.plan.signatures import Wanted


class Inbox(ABC):
    takes_every_call = False
    """Its handlers reach the transaction through their thread, and so need no parameter for it."""

    @abstractmethod
    def provides(self, wanted: Wanted) -> bool:
        """Whether a parameter of this type is given the transaction. A handler that has one is run by `run`."""

    @abstractmethod
    def running(self, participant: str, retention: int) -> AbstractAsyncContextManager[None]:
        """Entered for as long as the participant runs. Answers are to be kept for `retention` milliseconds."""

    @abstractmethod
    async def run(self, call: Call) -> None:
        """In place of `invoke`: either make that call within a transaction, or give the call its stored result."""
