"""The blocks of one call: each is run once and recorded, and every attempt is given the value as it was recorded."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel

from sagabus.errors import BadInput, DefinitionError, TooLarge
from sagabus.participant.call_thread import CallThread
from sagabus.participant.threads import in_thread
from sagabus.plan.deferred import check_ran, finished, is_async, is_deferred
from sagabus.wire.codec import PAYLOAD_LIMIT, decode_value, encode_value
from sagabus.wire.forms import is_open

Results = dict[str, list[str]]
"""By name: a label for the type, and the JSON."""

# JSON does not say which of these a value was, so a function with no return annotation has the name stored with it.
_SCALARS: dict[str, type] = {cls.__name__: cls for cls in (bytes, date, datetime, time, timedelta, Decimal, UUID)}

running_block: ContextVar[str | None] = ContextVar("running_block", default=None)
"""The name of the block whose function is at work."""


class Blocks:
    """`run` may be called on the event loop or in a handler's thread.

    `loop` comes with whether its threads are only pretended, as on virtual time. A `def` handler then holds the loop
    up, so nothing can commit before it returns, and nothing crash.
    """

    def __init__(
        self,
        results: Results,
        save: Callable[[Results], None],
        committed: Callable[[], Awaitable[None]],
        threads: Executor,
        loop: tuple[asyncio.AbstractEventLoop, bool],
    ) -> None:
        self._results, self._save, self._committed, self._threads = results, save, committed, threads
        self._loop, self._is_inline = loop
        self._names: set[str] = set()
        self._unstarted: dict[str, Coroutine[Any, Any, Any]] = {}

    def run(self, name: str, function: Callable[[], Any]) -> Any:
        """An awaitable where a loop is running, and else the result itself."""
        if name in self._names:
            raise DefinitionError(f'The handler runs block "{name}" twice. Give each block its own name.')
        self._names.add(name)
        try:
            running = asyncio.get_running_loop()
        except RuntimeError:
            return self._run_here(name, function)
        if running is not self._loop:
            return self._run_for_another_loop(name, function)
        coroutine = self._unstarted[name] = self._run_on_loop(name, function)
        return coroutine

    def check_awaited(self) -> None:
        unstarted, self._unstarted = self._unstarted, {}
        for coroutine in unstarted.values():
            coroutine.close()
        for name in unstarted:
            raise DefinitionError(f'Block "{name}" has not run. In an `async def`, write `await ctx.run(...)`.')

    async def _run_on_loop(self, name: str, function: Callable[[], Any]) -> Any:
        self._unstarted.pop(name, None)
        if name not in self._results:
            with running_block.set(name):
                returned = function() if is_async(function) else await in_thread(self._threads, function)
                result = await finished(returned, f'Block "{name}"')
            await self._record(name, _write(name, result, function))
        return _read(self._results[name], function)

    async def _run_for_another_loop(self, name: str, function: Callable[[], Any]) -> Any:
        if name not in self._results:
            with running_block.set(name):
                result = await finished(function(), f'Block "{name}"')
            self._record_from_thread(name, _write(name, result, function))
        return _read(self._results[name], function)

    def _run_here(self, name: str, function: Callable[[], Any]) -> Any:
        if name not in self._results:
            with running_block.set(name):
                if is_deferred(result := function()):
                    finishing = finished(result, f'Block "{name}"')
                    result = asyncio.run(finishing) if self._is_inline else self._wait_for(finishing)
            self._record_from_thread(name, _write(name, result, function))
        return _read(self._results[name], function)

    def _record_from_thread(self, name: str, result: list[str]) -> None:
        if self._is_inline:
            self._put(name, result)
        else:
            self._wait_for(self._record(name, result))

    def _wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        if isinstance(self._threads, CallThread):
            self._threads.work_until(future)
        return future.result()

    async def _record(self, name: str, result: list[str]) -> None:
        self._put(name, result)
        await self._committed()

    def _put(self, name: str, result: list[str]) -> None:
        results = {**self._results, name: result}
        if (size := sum(len(name) + len(text) for name, (_, text) in results.items())) > PAYLOAD_LIMIT:
            raise TooLarge(f"The results of its blocks are {size:,} bytes, over the limit of {PAYLOAD_LIMIT:,}.")
        self._results = results
        self._save(results)


def _write(name: str, result: Any, function: Callable[[], Any]) -> list[str]:
    check_ran(result, f'Block "{name}"')
    annotation, label = _annotation(function), ""
    if annotation is Any and (isinstance(result, BaseModel) or type(result) in _SCALARS.values()):
        annotation, label = type(result), _label(type(result))
    try:
        return [label, encode_value(result, annotation).decode()]
    except TooLarge:
        raise
    except BadInput as error:
        remedy = " Give its function a return annotation that names its type." if annotation is Any else ""
        raise BadInput(f'Block "{name}" returned a {type(result).__name__}. {error}{remedy}') from None


def _read(recorded: list[str], function: Callable[[], Any]) -> Any:
    label, text = recorded
    return decode_value(_labelled(label) if label else _annotation(function), text.encode())


def _annotation(function: Callable[[], Any]) -> Any:
    try:
        annotation = inspect.signature(function, eval_str=True).return_annotation
    except ValueError, NameError:  # a built-in, or a name that only type checkers see
        return Any
    while hasattr(get_origin(annotation) or annotation, "__await__"):
        annotation = (Any, *get_args(annotation))[-1]
    # A class's signature is that of its `__init__`, which returns None.
    return (
        Any
        if annotation is inspect.Signature.empty or isinstance(function, type) or is_open(annotation)
        else annotation
    )


def _label(cls: type) -> str:
    return cls.__name__ if cls in _SCALARS.values() else f"{cls.__module__}:{cls.__qualname__}"


def _labelled(label: str) -> type:
    """Only among models that are already loaded: stored text never chooses what is imported or called."""
    if label in _SCALARS:
        return _SCALARS[label]
    classes: list[type] = [BaseModel]
    for cls in classes:
        classes += cls.__subclasses__()
    for cls in reversed(classes):
        if _label(cls) == label:
            return cls
    raise BadInput(f"A block's recorded result is a {label}, which is gone. Give its function a return annotation.")
