"""An operation is what a run waits for: the answer to a command or compensation, an event, a lock or a time.

    State                  It waits for                                    Next
    sent                   An answer. At `due` it is sent again            backing off, unsent, undoing before retry
    backing off            `due`. The last attempt may have happened       sent, unsent, undoing before retry
    unsent                 `due`. Nothing has happened under its id yet    sent
    undoing before retry   The compensation that holds it as `suspended`   unsent
    waiting                An event, a lock, or the end of a sleep

A failure closes a TransactionId, so the operation takes a new one and is unsent. It is done once `outcomes.end` has
taken it out of the run. Being stuck is no state: a stuck command goes on being sent and backing off, slowly, in case
the trouble passes by itself.
"""

from typing import Literal

Kind = Literal["command", "compensation", "wait", "lock", "sleep"]
State = Literal["sent", "backing off", "unsent", "undoing before retry", "waiting"]


class Operation:
    attempt: int = 1
    """Under this TransactionId."""
    silences: int = 0
    sent: int = 0
    """When this TransactionId was first sent, if that was after `since`."""
    first_sent: int = 0
    """The same, once a person's retry has moved `sent` or `since`."""
    has_erred: bool = False
    """An attempt under this TransactionId did, so a failure no longer proves that nothing happened."""
    stuck: str = ""
    awaits_deploy: bool = False
    """It is stuck only because its command or its answer is not understood."""
    reaction: str = ""
    """The name of the reaction whose command or compensation it is."""
    backoff: int = 0
    """While it is undoing before a retry: the pause that is to follow."""
    suspended: Operation | None = None
    """Of a compensation: the command that is to be tried again after it."""

    def __init__(
        self,
        id: str,
        kind: Kind,
        state: State,
        step: str,
        index: int,
        since: int,
        expires: int = 0,
        due: int = 0,
        *,
        retries: int = 0,
        is_local: bool = False,
    ) -> None:
        self.id = id
        """Its TransactionId; for a wait, a lock or a sleep, the name of its step."""
        self.kind, self.state, self.step, self.index, self.since = kind, state, step, index, since
        self.expires = expires
        """When it times out, or a sleep ends; 0 for never."""
        self.due, self.retries = due, retries
        self.is_local = is_local
        """It was sent to no topic, so after a takeover the tracker must send it again."""

    @property
    def is_between_attempts(self) -> bool:
        return self.state in ("backing off", "unsent")

    @property
    def may_have_happened(self) -> bool:
        return self.state in ("sent", "backing off")

    @property
    def awaits_function(self) -> bool:
        return self.is_local and self.state == "sent"

    def back_off(self, until: int) -> None:
        self.state = "unsent" if self.state == "unsent" else "backing off"
        self.due, self.silences = until, 0

    def put_off(self, until: int, may_have_acted: bool) -> None:
        self.has_erred = self.has_erred or may_have_acted
        self.state, self.due, self.silences = "backing off" if self.has_erred else "unsent", until, 0
        self.retries -= 1

    def send_later(self, id: str, due: int) -> None:
        self.id, self.state, self.due = id, "unsent", due
        self.attempt, self.silences, self.first_sent, self.has_erred = 0, 0, 0, False

    def suspend(self, backoff: int) -> None:
        self.state, self.backoff = "undoing before retry", backoff
        self.sent, self.stuck, self.awaits_deploy = 0, "", False

    def retry(self, now: int) -> None:
        if self.state == "unsent":
            self.sent = now
        self.state = "sent"
        self.attempt += 1
        self.retries += 1
