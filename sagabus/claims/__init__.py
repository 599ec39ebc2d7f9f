"""Business keys that one run holds at a time: those of locks, and the values by which waits find their events."""
