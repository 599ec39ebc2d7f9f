"""The public keys of a sign-in proxy, kept current while it rotates them.

PyJWT's own client blocks, and while its server is down it fetches again for every request.
"""

import asyncio
import json
import logging
import math
import time
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import jwt
import orjson
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from jwt.algorithms import ECAlgorithm, OKPAlgorithm, RSAAlgorithm

from sagabus.errors import BadInput, Unavailable
from sagabus.monitor.access import is_loopback

logger = logging.getLogger("sagabus")

# Anybody can send a JWT that names an unknown key, and so ask for a fetch.
PAUSE_SECONDS = 5
FRESH_SECONDS = 300
# An outage of the key server must not lock operators out at once, nor keep a withdrawn key alive for ever.
STALE_SECONDS = 3600

_FETCH_SECONDS = 5
_SIZE_LIMIT = 1024 * 1024
_UNREADABLE = (OSError, ValueError, aiohttp.ClientError, jwt.PyJWTError, UnsupportedAlgorithm)


class Keys:
    def __init__(self, source: str) -> None:
        """`source` is a URL or a path. A file must be readable now, but a server may be down for a while."""
        self._source = source
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._loaded_at = self._tried_at = -math.inf
        self._loading: asyncio.Task[None] | None = None
        try:
            if self._is_url:
                _check_url(source)
            else:
                _parse(Path(source).read_bytes())
        except _UNREADABLE as error:
            raise BadInput(
                f"SAGABUS_MONITOR_JWT_KEYS cannot be used: {error}. "
                "Give the https URL of a JWKS, or a file with a JWKS or a PEM public key."
            ) from None

    async def find(self, key_id: str | None) -> jwt.PyJWK | None:
        """None if there is no such key. Raises `Unavailable` if there are no keys to go by."""
        known = self._age < STALE_SECONDS and self._lookup(key_id)
        if (not known or self._age > FRESH_SECONDS) and self._may_load():
            self._loading = asyncio.create_task(self._load())
        if not known and self._loading:
            await asyncio.shield(self._loading)  # other requests wait for it too
        if self._age >= STALE_SECONDS:
            raise Unavailable("The monitor cannot read the sign-in proxy's keys. Its log says why.")
        return self._lookup(key_id)

    @property
    def _is_url(self) -> bool:
        return "://" in self._source

    @property
    def _age(self) -> float:
        return time.monotonic() - self._loaded_at

    def _lookup(self, key_id: str | None) -> jwt.PyJWK | None:
        # A key with no id, such as a PEM file's, is tried for every JWT.
        return self._keys.get(key_id) or self._keys.get(None)

    def _may_load(self) -> bool:
        return self._loading is None and time.monotonic() - self._tried_at >= PAUSE_SECONDS

    async def _load(self) -> None:
        try:
            reading = _fetch(self._source) if self._is_url else asyncio.to_thread(Path(self._source).read_bytes)
            self._keys, self._loaded_at = _parse(await reading), time.monotonic()
        except _UNREADABLE as error:
            logger.warning("The keys at SAGABUS_MONITOR_JWT_KEYS cannot be read. %s: %s", type(error).__name__, error)
        finally:
            self._loading, self._tried_at = None, time.monotonic()


def _check_url(url: str) -> None:
    parts = urlsplit(url)
    if not parts.hostname or not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))):
        raise ValueError("without https, anybody on the way could swap the keys")


async def _fetch(url: str) -> bytes:
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_FETCH_SECONDS)) as session,
        session.get(url, allow_redirects=False) as reply,  # a redirect could lead to plain HTTP
    ):
        if reply.status != 200:
            raise ValueError(f"the answer was {reply.status}")
        body = bytearray()
        async for part in reply.content.iter_any():
            body += part
            if len(body) > _SIZE_LIMIT:
                raise ValueError("the answer is over 1 MiB")
        return bytes(body)


def _parse(data: bytes) -> dict[str | None, jwt.PyJWK]:
    text = data.decode(json.detect_encoding(data))
    if text.lstrip().startswith("-----BEGIN"):
        return {None: _from_pem(text.encode())}
    document = orjson.loads(text)
    listed = jwt.PyJWKSet.from_dict(document if isinstance(document, dict) else {})
    if keys := {key.key_id: key for key in listed if key.key_type != "oct" and key.public_key_use in ("sig", None)}:
        return keys
    raise ValueError("it holds no public key for signatures")


def _from_pem(data: bytes) -> jwt.PyJWK:
    """As a JWK, a key fits only the algorithms of its own family."""
    match key := load_pem_public_key(data):
        case rsa.RSAPublicKey():
            return jwt.PyJWK.from_json(RSAAlgorithm.to_jwk(key))
        case ec.EllipticCurvePublicKey():
            return jwt.PyJWK.from_json(ECAlgorithm.to_jwk(key))
        case ed25519.Ed25519PublicKey():
            return jwt.PyJWK.from_json(OKPAlgorithm.to_jwk(key))
    raise ValueError("the key is not RSA, ECDSA or Ed25519")
