"""Limits on one run. Each is far above real use, and is there so that a mistake stops instead of filling a disk."""

STEPS = 1000
BRANCHES = 200
"""Steps with a `failed` or `finished` edge."""
FAN_OUT = 100_000
FAN_OUT_BYTES = 64 * 1024 * 1024
REACTIONS = 10_000
"""Commands sent by reactions."""
CHILD_DEPTH = 32
HELD_EVENTS = 1000
"""Events that wait for their step or their run."""
QUEUED_EVENTS = 250_000
"""Events that wait for a repair: more than the widest fan-out can cause."""
TIMELINE = 1_000_000
INDEXED = 16
LOCK_KEYS = 250
"""Of one step."""
