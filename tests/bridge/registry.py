"""As much of a schema registry as confluent-kafka's serializers ask for, on loopback."""

import contextlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import fastavro

CHARGE = {
    "type": "record",
    "name": "Charge",
    "fields": [{"name": "orderNo", "type": "string"}, {"name": "cents", "type": "long"}],
}
CHARGE_ID, REGISTERED_ID = 1, 2


def avro(order, cents, schema_id=CHARGE_ID):
    fastavro.schemaless_writer(body := io.BytesIO(), CHARGE, {"orderNo": order, "cents": cents})
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = self.server.outage or self._answer(urlsplit(self.path).path)
        self.server.statuses.append(status)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def _answer(self, path):
        if path == f"/schemas/ids/{CHARGE_ID}":
            return 200, json.dumps({"schema": json.dumps(CHARGE)})
        if path.startswith("/schemas/ids/"):
            return 404, json.dumps({"error_code": 40403, "message": "Schema not found"})
        if self.command == "POST" and path.startswith("/subjects/"):
            return 200, json.dumps({"id": REGISTERED_ID})
        return 404, json.dumps({"error_code": 404, "message": "HTTP 404 Not Found"})

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def schema_registry():
    """While its `outage` is a status and a body, it answers everything with those."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.outage, server.statuses, server.url = None, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
