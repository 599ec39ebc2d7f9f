"""The caller's trace context. OpenTelemetry is used only if the program has imported it."""

import sys


def current_headers() -> dict[str, str]:
    """The W3C trace context of the caller's span, if it has one."""
    headers: dict[str, str] = {}
    if is_loaded():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def is_loaded() -> bool:
    return "opentelemetry.trace" in sys.modules
