"""Loopback ports."""

import contextlib
import errno
import secrets
import socket

from sagabus.broker.errors import BrokerError, PortInUseError

HOST = "127.0.0.1"
"""The address that a local broker listens on."""
# Below those that Linux and macOS give to outgoing connections, which could take one before its server has started.
_QUIET_PORTS = range(10_000, 32_768)


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nothing uses just now."""
    with contextlib.ExitStack() as held:
        ports: list[int] = []
        while len(ports) < count:
            port = secrets.choice(_QUIET_PORTS)
            try:
                held.enter_context(socket.create_server((HOST, port)))
                ports.append(port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        return ports


def require_free(port: int) -> None:
    if not 0 < port < 65536:
        raise BrokerError(f"Kafka cannot listen on port {port}. Choose a port from 1 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        problem = f"Kafka cannot listen on {HOST}:{port}"
        if error.errno == errno.EADDRINUSE:
            raise PortInUseError(f"{problem}: the port is taken. Stop what uses it, or choose another port.") from None
        raise BrokerError(f"{problem}: {error.strerror}. Choose another port.") from None


def is_listening(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
