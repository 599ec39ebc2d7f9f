"""Calling a plain function from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from typing import Any

from sagabus.plan.deferred import is_deferred, with_remedy


async def in_thread(threads: Executor, function: Callable[[], Any]) -> Any:
    """It may return an awaitable, as an `async def` under a plain decorator does. That is the caller's to await."""
    loop, context = asyncio.get_running_loop(), copy_context()
    future = loop.run_in_executor(threads, context.run, _caught, function)
    try:
        returned, error = await asyncio.shield(future)
    finally:
        # A thread cannot be cancelled, and until it returns its key must stay taken.
        while not future.done():
            await asyncio.wait([future])
    if error:
        raise error
    if is_deferred(returned):
        for variable, value in context.items():  # what a decorator has bound is meant for the body
            variable.set(value)
    return returned


def settle[T](future: Future[T], function: Callable[[], T]) -> None:
    """For an executor: what its thread does with each piece of work."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


def _caught(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future cannot carry `StopIteration`, and would never finish."""
    try:
        return function(), None
    except KeyboardInterrupt as error:  # only the main thread is ever interrupted, so the function has raised it
        return None, RuntimeError(repr(error))
    except BaseException as error:
        return None, with_remedy(error)
