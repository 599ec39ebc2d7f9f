"""Services that each run in a process of their own, so that one can be stopped alone."""
