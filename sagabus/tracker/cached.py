"""A run while the tracker has it in memory."""

from sagabus.engine.run import RunState


class CachedRun(RunState):
    """With what the tracker knows of it, and the engine does not."""

    def __init__(self, process_id: str) -> None:
        super().__init__(process_id)
        self.wake = 0
        """As its row has it."""
        self.is_marked = False
        """It has a row that says that it awaits a local function."""
        self.is_shed = False
        """It is a receipt, and the rows of the parts that it no longer needs have been deleted."""
        self.terms: bytes | None = None
        """Of its row, once it has been written."""
        self.held_until = 0
        """Its timeout waits for the barrier, and is looked at again by then."""
        self.start_digests: tuple[str, str] | None = None
        """All that a receipt from format 1 has left of its start: digests of the model's JSON, and of the text sent."""
