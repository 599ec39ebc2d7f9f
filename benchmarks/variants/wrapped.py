"""The participant that `SERVICE` names, within three middlewares that only pass the call on."""

import os
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from sagabus import Context


async def passing(message: Any, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    return await call_next()


participant = getattr(import_module(f"benchmarks.order.{os.environ['SERVICE']}"), os.environ["SERVICE"])
participant.middleware += [passing] * 3
