"""Opening one connection to one broker, with TLS and SASL."""

import inspect
import logging
import math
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


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, callback: TokenCallback) -> None:
        self._callback = callback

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
        sent = super().send(request, expect_response)
        return self._note_session(sent) if type(request) is SaslAuthenticateRequest else sent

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
            client_id="sagabus",
            request_timeout_ms=1000 * timeout,
            security_protocol=security,
            ssl_context=tls_context(*files) if settings.encrypted else None,
            sasl_mechanism=settings.sasl_mechanism,
            sasl_plain_username=settings.sasl_username,
            sasl_plain_password=settings.sasl_password and settings.sasl_password.get_secret_value(),
            sasl_oauth_token_provider=settings.sasl_token and Tokens(settings.sasl_token),
        )
        await connection.connect()
        return connection
    except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError) as e:
        raise Refused(
            f"The broker at {host}:{port} refused {settings.sasl_mechanism} authentication ({type(e).__name__}). "
            "Check SAGABUS_SASL_MECHANISM, and the user name and password or the token."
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
