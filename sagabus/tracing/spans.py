"""The OpenTelemetry spans of runs and handlers."""

import os
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import Any, Self

from opentelemetry import trace
from opentelemetry.context import Context as TraceContext
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sagabus.engine.run import RunState
from sagabus.errors import BadInput
from sagabus.participant import Context
from sagabus.wire.builtin import Fail
from sagabus.wire.messages import Failure

_W3C = TraceContextTextMapPropagator()
_NS_PER_MS = 1_000_000
_ending: ContextVar[trace.SpanContext] = ContextVar("ending")


class _RunIds(IdGenerator):
    """A run's span is written at its end, perhaps by another process, under the ids that its commands have carried."""

    def generate_span_id(self) -> int:
        return _ending.get().span_id

    def generate_trace_id(self) -> int:
        return _ending.get().trace_id


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._sampler = provider.sampler
        self._handlers = provider.get_tracer("sagabus.handlers")
        self._runs = provider.get_tracer("sagabus.runs")
        if isinstance(self._runs, Tracer):
            self._runs.id_generator = _RunIds()

    @classmethod
    def of_process(cls, exporters: Sequence[str]) -> Self | None:
        """On the program's own provider, or else on one that feeds these exporters."""
        if exporters and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            made = TracerProvider()
            for name in exporters:
                made.add_span_processor(BatchSpanProcessor(_exporter(name)))
            trace.set_tracer_provider(made)
        provider = trace.get_tracer_provider()
        return cls(provider) if isinstance(provider, TracerProvider) else None

    def run_ended(self, saga: str, run: RunState) -> None:
        headers = run.headers or {}
        own = trace.get_current_span(_W3C.extract(headers)).get_span_context()
        if not own.is_valid or not (run.trace_parent or _is_root_run(own)):
            return  # it began while tracing was off
        _ending.set(own)
        attributes = {"sagabus.saga": saga, "sagabus.version": run.version, "sagabus.status": run.phase}
        span = self._runs.start_span(
            f"run {saga}",
            _W3C.extract({**headers, "traceparent": run.trace_parent}),
            attributes=attributes | {"sagabus.process_id": run.process_id},
            start_time=run.started * _NS_PER_MS,
        )
        if run.ending != "completed" and run.cause:
            span.set_attributes({"sagabus.cause": run.cause.kind, "sagabus.step": run.cause.step})
            span.set_status(trace.StatusCode.ERROR, run.cause.message)
        span.end(run.ended * _NS_PER_MS)

    async def around_handler(self, message: Any, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
        attributes: dict[str, str | int] = {
            "messaging.system": "kafka",
            "sagabus.type": message.__wire__.type,
            "sagabus.process_id": ctx.process_id,
            "sagabus.transaction_id": ctx.transaction_id,
            "sagabus.attempt": ctx.attempt,
        }
        name, parent = f"{ctx.participant}.{ctx.handler}", self._parent(ctx.headers)
        with self._handlers.start_as_current_span(name, parent, trace.SpanKind.CONSUMER, attributes) as span:
            _W3C.inject(ctx._call.headers)
            try:
                returned = await call_next()
            except Fail as fail:
                returned = fail  # a failure is an answer, and must not mark the span as an error
            span.set_attribute("sagabus.outcome", "failure" if isinstance(returned, Failure | Fail) else "success")
        if isinstance(returned, Fail):
            raise returned
        return returned

    def _parent(self, headers: dict[str, str]) -> TraceContext:
        context = _W3C.extract(headers)
        parent = trace.get_current_span(context).get_span_context()
        # The sampler sees a root run only at its end, so its handlers ask what the decision is going to be.
        if parent.is_valid and _is_root_run(parent):
            if (
                self._sampler.should_sample(TraceContext(), parent.trace_id, "run").decision
                is not Decision.RECORD_AND_SAMPLE
            ):
                dropped = trace.SpanContext(parent.trace_id, parent.span_id, is_remote=True)
                return trace.set_span_in_context(trace.NonRecordingSpan(dropped))
        return context


def _is_root_run(span: trace.SpanContext) -> bool:
    """`headers.child_span` makes both ids of a run that has no parent from one token."""
    return f"{span.trace_id:032x}"[8:24] == f"{span.span_id:016x}"


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for found in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = found.load()()
        return exporter
    raise BadInput(f"The trace exporter {name!r} is not installed. Install it, or change OTEL_TRACES_EXPORTER.")
