"""Whether to trace. OpenTelemetry is imported only if the program or its environment asks for it."""

import logging
import os
from typing import TYPE_CHECKING

from sagabus.telemetry.trace_context import is_loaded

if TYPE_CHECKING:
    from sagabus.tracing.spans import Spans

logger = logging.getLogger("sagabus")

_ENDPOINTS = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"


def recorder() -> Spans | None:
    """What records the spans of runs and handlers, or None if tracing is off."""
    exporters = _exporters()
    if os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true" or not (exporters or is_loaded()):
        return None
    try:
        from sagabus.tracing.spans import Spans
    except ModuleNotFoundError:
        # A platform may set these variables for every process, so they must not stop one.
        if exporters:
            logger.warning(
                "OTEL variables are set, but nothing is traced. In your checkout of sagabus, run: pip install '.[otel]'"
            )
        return None
    return Spans.of_process(exporters)


def _exporters() -> list[str]:
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(os.environ.get, _ENDPOINTS)) else "")
    return [name for name in named.replace(",", " ").split() if name != "none"]
