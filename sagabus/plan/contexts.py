"""Context variables for one call. A copy of a context still shares `decimal`'s settings, which change in place."""

import decimal
from contextvars import Context, ContextVar, copy_context
from typing import Any, Final


def _decimal_variable() -> ContextVar[Any]:
    """`decimal` does not export it, but sets it on first use."""
    (empty := Context()).run(decimal.getcontext)
    return next(iter(empty), ContextVar("unused"))


_DECIMAL: Final = _decimal_variable()


class _Copier:
    def __init__(self, base: Context) -> None:
        self._base = base

    def copy(self) -> Context:
        return self._base.run(own_context)


def own_context() -> Context:
    """As `copy_context`, with its own copy of the precision and rounding."""
    context = copy_context()
    if (settings := _DECIMAL.get(None)) is not None:
        context.run(_DECIMAL.set, settings.copy())
    return context


def base_context() -> Context | _Copier:
    """The variables as they are now. Each `copy()` of it shares nothing with another."""
    if (settings := _DECIMAL.get(None)) is not None and _without_flags(settings) != _without_flags(decimal.Context()):
        return _Copier(own_context())
    # `decimal` makes default settings for a call that has none, so a call without Decimals pays nothing.
    base = Context()
    for variable, value in copy_context().items():
        if variable is not _DECIMAL:
            base.run(variable.set, value)
    return base


def _without_flags(settings: decimal.Context) -> str:
    (settings := settings.copy()).clear_flags()
    return repr(settings)
