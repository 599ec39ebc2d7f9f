"""A run while the tracker has it in memory."""

from dataclasses import dataclass

from sagabus.engine.run import RunState


@dataclass(eq=False, slots=True)
class CachedRun(RunState):
    """With what the tracker knows of it, and the engine does not."""

    wake: int = 0
    """As its row has it."""
    is_marked: bool = False
    """It has a row that says that it awaits a local function."""
    held_until: int = 0
    """Its timeout waits for the barrier, and is looked at again by then."""
    start_digests: tuple[str, str] | None = None
    """All that a receipt from format 1 has left of its start: digests of the model's JSON, and of the text as sent."""
