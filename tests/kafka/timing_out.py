"""A tracker alone, whose step times out, to run as a process."""

from tests.kafka.services import one_step

job = one_step(timeout=6)
