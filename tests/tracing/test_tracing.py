import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from sagabus import BlockingClient, Settings
from sagabus.testing import Sandbox
from tests.support import until
from tests.support.processes import ROOT, Processes
from tests.tracing.traced import Hold, Trip, agent, mail, trip


@pytest.fixture
def exporter(request, monkeypatch):
    """A process can set its provider only once, and other tests must not inherit this one."""
    provider = TracerProvider(ParentBasedTraceIdRatio(getattr(request, "param", 1)))
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def lineage(spans):
    names = {span.context.span_id: span.name for span in spans}
    assert len({span.context.trace_id for span in spans}) == 1
    return sorted((span.name, span.parent and names[span.parent.span_id]) for span in spans)


def test_a_run_is_one_trace_even_across_a_crash(exporter):
    with Sandbox(trip) as box:
        run = box.start(Trip(), "t-1")
        box.advance(5)
        box.crash()
        box.deploy(trip, agent, mail)
        box.result(run)
    spans = exporter.get_finished_spans()
    assert lineage(spans) == [
        ("agent.keep", "run trip"),
        ("agent.take", "run trip"),
        ("mail.thank", "agent.take"),
        ("run trip", None),
    ]
    (own,) = (span for span in spans if span.parent is None)
    assert own.attributes["sagabus.process_id"] == "t-1" and own.end_time - own.start_time >= 5 * 10**9


@pytest.mark.parametrize(("trouble", "marked"), [("failure", []), ("error", ["agent.take"] * 2)])
def test_errors_and_rollbacks_are_marked_and_failures_are_not(exporter, trouble, marked):
    with Sandbox(trip, agent) as box:
        box.result(box.start(Trip(trouble=trouble)))
    spans = exporter.get_finished_spans()
    assert lineage(spans).count(("agent.keep", "run trip")) == 2
    assert [span.name for span in spans if not span.status.is_ok] == [*marked, "run trip"]


@pytest.mark.parametrize("exporter", [0.5], indirect=True)
def test_sampling_keeps_or_drops_a_whole_run(exporter):
    with Sandbox(trip, agent, mail) as box:
        for _ in range(40):
            box.result(box.start(Trip()))
    traces = [span.context.trace_id for span in exporter.get_finished_spans()]
    assert 5 < len(set(traces)) < 35 and {traces.count(each) for each in traces} == {4}


def test_it_can_be_disabled(exporter, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    with Sandbox(trip, agent) as box:
        box.result(box.start(Trip()))
        assert "traceparent" not in box.sent(Hold)[0].headers
    assert not exporter.get_finished_spans()


def test_when_it_is_off_nothing_is_imported():
    code = """
import sys
from sagabus.testing import Sandbox
from tests.tracing.traced import *
with Sandbox(trip, agent) as box:
    assert box.result(box.start(Trip())).status == "completed"
assert "opentelemetry" not in sys.modules
"""
    environment = {name: value for name, value in os.environ.items() if not re.match("OTEL_", name)}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True, timeout=120)


@pytest.fixture
def collector():
    spans = []

    class Collecting(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collecting) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def test_the_standard_variables_export_a_run_under_its_callers_span(broker, namespace, tmp_path, collector):
    settings, (endpoint, spans) = Settings(brokers=broker.address, namespace=namespace, partitions=1), collector
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": 50, "NO_PROXY": "127.0.0.1"}
    with Processes(tmp_path, settings, **variables) as processes, BlockingClient(settings) as bus:
        processes.start("tests.tracing.traced").wait_ready()
        with TracerProvider().get_tracer("web").start_as_current_span("request") as caller:
            bus.start(Trip()).result(60)
        until(lambda: len(spans) == 4)
    assert {int.from_bytes(span.trace_id) for span in spans} == {caller.context.trace_id}
    (run,) = (span for span in spans if span.name == "run trip")
    assert int.from_bytes(run.parent_span_id) == caller.context.span_id
    assert sorted(span.name for span in spans if span.parent_span_id == run.span_id) == ["agent.keep", "agent.take"]
