"""Opening one connection to one broker, with TLS and SASL."""

import asyncio
import inspect
import logging
import socket
import ssl
import time
from functools import cache
from pathlib import Path
from typing import Any, cast

from aiokafka import errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.protocol.admin import ApiVersionRequest

from sagabus.errors import Refused, Unavailable
from sagabus.log.kafka import packed
from sagabus.log.kafka.link import Link
from sagabus.settings import Settings, TokenCallback

# aiokafka would log every authentication, and there is one for each connection.
logging.getLogger("aiokafka.conn").setLevel(logging.WARNING)

# Load balancers drop a quiet connection without a word, Azure's after 4 minutes. An idle one is closed before then,
# and one that waits for a long answer is kept alive.
_IDLE_MS, _KEEPALIVE_SECONDS = 180_000, 60

# For each request that a worker cannot do without: its name, and the version that is sent.
_NEEDED = {
    packed.PRODUCE: ("Produce", packed.VERSIONS[packed.PRODUCE]),
    packed.FETCH: ("Fetch", packed.VERSIONS[packed.FETCH]),
    2: ("ListOffsets", 5),
    3: ("Metadata", 10),
    22: ("InitProducerId", 0),
    packed.ADD_PARTITIONS: ("AddPartitionsToTxn", packed.VERSIONS[packed.ADD_PARTITIONS]),
    packed.END_TRANSACTION: ("EndTxn", packed.VERSIONS[packed.END_TRANSACTION]),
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


class _Login(AIOKafkaConnection):  # type: ignore[misc]
    """aiokafka's SASL exchange, carried over our link. It opens no connection of its own."""

    def __init__(self, link: Link, settings: Settings, host: str, port: int) -> None:
        super().__init__(
            host,
            port,
            security_protocol="SASL_SSL" if settings.encrypted else "SASL_PLAINTEXT",
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=settings.sasl_password and settings.sasl_password.get_secret_value(),
            sasl_oauth_token_provider=settings.sasl_token and Tokens(settings.sasl_token, settings.extensions),
        )
        self._link = link

    async def run(self) -> None:
        await self._do_sasl_handshake()

    async def send(self, request: Any) -> Any:
        began, response = time.monotonic(), await self._link.send(request)
        # Kafka drops a connection whose SASL session has ended, so it is replaced halfway there.
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self._link.renew_at = began + lifetime_ms / 2000
        return response

    def authenticator_oauth(self) -> _OAuth:
        return _OAuth(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


def unsupported(host: str, port: int, request: str) -> Refused:
    return Refused(
        f"The broker at {host}:{port} does not take the request {request} as sagabus sends it. "
        "Use Apache Kafka 3.0 or later, or a broker that has its transactions, leader epochs and topic ids."
    )


async def connect(settings: Settings, host: str, port: int, timeout: float) -> Link:
    link = Link(settings.client_name, timeout, _IDLE_MS / 1000)
    try:
        await _open(link, settings, host, port, timeout)
    except BaseException:
        link.close()
        raise
    return link


async def _open(link: Link, settings: Settings, host: str, port: int, timeout: float) -> None:
    files = settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file
    tls, protocol = tls_context(*files) if settings.encrypted else None, cast(asyncio.Protocol, link)
    try:
        async with asyncio.timeout(timeout):
            transport, _ = await asyncio.get_running_loop().create_connection(lambda: protocol, host, port, ssl=tls)
        _keep_alive(transport.get_extra_info("socket"))
        await _learn_versions(link, host, port)
        if settings.sasl_mechanism:
            await _Login(link, settings, host, port).run()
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


async def _learn_versions(link: Link, host: str, port: int) -> None:
    offered = (await link.send(ApiVersionRequest())).api_versions
    link.versions = {key: (oldest, newest) for key, oldest, newest in offered}
    for key, (name, version) in _NEEDED.items():
        oldest, newest = link.versions.get(key, (0, -1))
        if not oldest <= version <= newest:
            raise unsupported(host, port, f"{name} v{version}")


def _keep_alive(plug: Any) -> None:
    if plug is not None:  # the broker may have closed it already
        plug.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in "TCP_KEEPIDLE", "TCP_KEEPALIVE":  # Linux's name, and macOS's
            if hasattr(socket, option):
                plug.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE_SECONDS)


@cache
def tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password=bytes)  # never prompt
    except ssl.SSLError as error:
        raise Refused(f"A SAGABUS_TLS_* file cannot be read ({error.reason}). Give PEM, not encrypted.") from None
    return context
