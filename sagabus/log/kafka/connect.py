"""Opening one connection to one broker, with TLS and SASL."""

import inspect
import logging
import math
import socket
import ssl
import time
from functools import cache
from pathlib import Path
from typing import Any

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.protocol.admin import SaslAuthenticateRequest

from sagabus.errors import Refused, Unavailable
from sagabus.settings import Settings, TokenCallback

# At debug level aiokafka logs every request whole: passwords, tokens and payloads.
logging.getLogger("aiokafka.conn").setLevel(logging.WARNING)

# Load balancers drop a quiet connection without a word, Azure's after 4 minutes. An idle one is closed before then,
# and one that waits for a long answer is kept alive.
_IDLE_MS, _KEEPALIVE_SECONDS = 180_000, 60

# For each request that a worker cannot do without: its name, and the lowest and highest version that can be sent.
_NEEDED = {
    0: ("Produce", 3, 7),
    1: ("Fetch", 11, 11),
    2: ("ListOffsets", 5, 5),
    3: ("Metadata", 10, 10),
    22: ("InitProducerId", 0, 0),
    24: ("AddPartitionsToTxn", 0, 0),
    26: ("EndTxn", 0, 0),
}


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, callback: TokenCallback, extensions: dict[str, str]) -> None:
        self._callback, self._extensions = callback, extensions

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        try:
            token = self._callback()
            return await token if inspect.isawaitable(token) else token
        except Exception as error:  # its text may hold a secret
            raise Unavailable(f"The token callback raised {type(error).__name__}.") from None


class _OAuth(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # Kafka rejects a token with a challenge and no error code, which aiokafka takes for success.
        if payload:
            raise errors.SaslAuthenticationFailed
        return await super().step(payload)


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    _renew_at = math.inf

    def connected(self) -> bool:
        """Kafka drops a connection whose SASL session has ended. Halfway there, an idle one asks to be replaced."""
        return super().connected() and (bool(self._requests) or time.monotonic() < self._renew_at)

    def send(self, request: Any, expect_response: bool = True) -> Any:
        try:
            sent = super().send(request, expect_response)
        except (NotImplementedError, errors.IncompatibleBrokerVersion):
            raise self._unsupported(type(request).__name__.strip("_").removesuffix("Request")) from None
        return self._note_session(sent) if type(request) is SaslAuthenticateRequest else sent

    async def _do_version_lookup(self) -> None:
        self._keep_alive(self._writer.get_extra_info("socket"))
        await super()._do_version_lookup()
        for key, (name, lowest, highest) in _NEEDED.items():
            oldest, newest = self._versions.get(key, (0, -1))
            if newest < lowest or oldest > highest:
                raise self._unsupported(f"{name} v{lowest}")

    def _unsupported(self, request: str) -> Refused:
        return Refused(
            f"The broker at {self.host}:{self.port} does not take the request {request} as sagabus sends it. "
            "Use Apache Kafka 3.0 or later, or a broker that has its transactions, leader epochs and topic ids."
        )

    @staticmethod
    def _keep_alive(plug: Any) -> None:
        if plug is not None:  # the broker may have closed it already
            plug.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in "TCP_KEEPIDLE", "TCP_KEEPALIVE":  # Linux's name, and macOS's
                if hasattr(socket, option):
                    plug.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE_SECONDS)

    async def _note_session(self, sent: Any) -> Any:
        began, response = time.monotonic(), await sent
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._renew_at = began + lifetime_ms / 2000
        return response

    def authenticator_oauth(self) -> _OAuth:
        return _OAuth(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


async def connect(settings: Settings, host: str, port: int, timeout: float) -> Any:
    security = ("SASL_" if settings.sasl_mechanism else "") + ("SSL" if settings.encrypted else "PLAINTEXT")
    files = settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file
    try:
        connection = _Connection(
            host,
            port,
            client_id=settings.client_name,
            max_idle_ms=_IDLE_MS,
            request_timeout_ms=1000 * timeout,
            security_protocol=security,
            ssl_context=tls_context(*files) if settings.encrypted else None,
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=settings.sasl_password and settings.sasl_password.get_secret_value(),
            sasl_oauth_token_provider=settings.sasl_token and Tokens(settings.sasl_token, settings.extensions),
        )
        await connection.connect()
        return connection
    except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError) as e:
        raise Refused(
            f"The broker at {host}:{port} refused {settings.sasl_mechanism} authentication ({type(e).__name__}). "
            "Check SAGABUS_SASL_MECHANISM, and the user name and password or the token and its extensions."
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise Refused(
            f"The certificate of the broker at {host}:{port} is not trusted: {error.verify_message}. "
            "Set SAGABUS_TLS_CA_FILE to the authority that signed it."
        ) from None


@cache
def tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password=bytes)  # never prompt
    except ssl.SSLError as error:
        raise Refused(f"A SAGABUS_TLS_* file cannot be read ({error.reason}). Give PEM, not encrypted.") from None
    return context
