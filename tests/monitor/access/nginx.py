"""A real nginx that ends TLS, with the manual's configuration. Like a sign-in proxy, it turns a cookie into a JWT."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

from sagabus.broker import HOST, free_ports
from tests.monitor.access.callers import HEADER
from tests.support import require, until
from tests.support.processes import PATIENCE, ROOT

# Chromium takes any name under "localhost" for loopback, and the monitor does not.
NAME = "sagas.localhost"

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    {folders}
    log_format short "$request_method $uri $status $cookie_session";
    access_log access.log short;
    ssl_certificate server.pem;
    ssl_certificate_key server.key;
    server {{ listen {host}:{port} ssl; {at_root} {under_prefix} }}
    server {{ listen {host}:{other_port} ssl; default_type text/html; return 200 "<h1>Another site</h1>"; }}
}}
"""


@contextlib.contextmanager
def nginx(folder, monitor_port):
    """Yields its address, and that of another origin to which a browser sends the same cookies."""
    certificate = f"req -x509 -newkey rsa:2048 -noenc -days 2 -subj /CN={NAME} -keyout server.key -out server.pem"
    subprocess.run([require("openssl"), *certificate.split()], cwd=folder, check=True, capture_output=True)
    location = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/access.md").read_text(), re.DOTALL)[1]
    location = location.replace("6066", str(monitor_port)).replace(
        "}", f"proxy_set_header {HEADER} $cookie_session; }}"
    )
    port, other_port = free_ports(2)
    (folder / "nginx.conf").write_text(
        _CONFIGURATION.format(
            folders=" ".join(f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")),
            host=HOST,
            port=port,
            other_port=other_port,
            at_root=location.replace("/sagas/", "/"),
            under_prefix=location,
        )
    )
    debian = Path("/usr/sbin/nginx")  # not on the PATH of an ordinary user
    command = [debian if debian.exists() else require("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:

        def listens():
            assert process.poll() is None, "nginx has exited"
            with socket.socket() as probe:
                return probe.connect_ex((HOST, other_port)) == 0

        try:
            until(listens, PATIENCE, "nginx to listen")
            yield f"https://{NAME}:{port}", f"https://{NAME}:{other_port}"
        finally:
            process.kill()
