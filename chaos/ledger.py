"""The record of effects outside Kafka, which handlers and local steps append to."""

import functools
import os


@functools.cache
def _file() -> int:
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)


def write(*words: object) -> None:
    """Every call is written, repeats too. One short write is whole or absent, even under `kill -9`."""
    os.write(_file(), f"{' '.join(map(str, words))}\n".encode())
