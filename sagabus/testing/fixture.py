"""The `sandbox` fixture, which pytest finds wherever sagabus is installed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from sagabus.testing.sandbox import Sandbox


@pytest.fixture
def sandbox() -> Iterator[Callable[..., Sandbox]]:
    """`box = sandbox(saga, participant)` makes a `Sandbox` that is closed after the test."""
    with contextlib.ExitStack() as stack:

        def make(*definitions: Any, **options: Any) -> Sandbox:
            return stack.enter_context(Sandbox(*definitions, **options))

        yield make
