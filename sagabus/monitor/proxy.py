"""The caller that a sign-in proxy vouches for with a JWT."""

from collections.abc import Mapping
from typing import Any, Self

import jwt
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field, Json, ValidationError

from sagabus.errors import BadInput
from sagabus.monitor.access import Caller, Role, granted, unauthorized
from sagabus.monitor.keys import Keys
from sagabus.wire.builtin import clip

_PREFIX = "SAGABUS_MONITOR_JWT_"
_ANYBODY = "*"
# With a symmetric one, whoever can verify can also sign.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["EdDSA"]
_CLOCK_SKEW_SECONDS = 30


class ProxySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", str_min_length=1)

    keys: str
    issuer: str
    audience: str
    roles: Json[dict[Role, list[str]]]
    """For each role, the values of `claim` that give it."""
    claim: str = "groups"
    header: str = Field("Authorization", pattern=r"^[A-Za-z0-9-]+$")


class Proxy:
    def __init__(self, settings: ProxySettings) -> None:
        self._settings, self._keys = settings, Keys(settings.keys)

    @classmethod
    def configured(cls, environment: Mapping[str, str]) -> Self | None:
        given = {
            name.removeprefix(_PREFIX).lower(): value.strip()
            for name, value in environment.items()
            if name.startswith(_PREFIX)
        }
        try:
            return cls(ProxySettings.model_validate(given)) if given else None
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"{_PREFIX}{problem['loc'][0]}".upper()
            raise BadInput(f"{name}: {problem['msg']}. See docs/access.md.") from None

    async def identify(self, request: web.Request) -> Caller | None:
        """None if the request has no JWT. Answers 401 to one that does not hold."""
        token = request.headers.get(self._settings.header, "").rpartition(" ")[2]
        if token.count(".") != 2 or not token.isascii():
            return None
        try:
            claims = await self._verified(token)
        except jwt.PyJWTError as error:
            raise unauthorized(f"The sign-in proxy's JWT is refused: {clip(str(error))}. Sign in again.") from None
        if claims.get("email_verified") in (False, "false"):
            claims.pop("email", None)  # anybody can claim such an address
        if not isinstance(who := claims.get("email") or claims.get("sub"), str) or not who:
            raise unauthorized("The sign-in proxy's JWT names nobody. Have it send the claim `email` or `sub`.")
        held = {_ANYBODY, *_values(claims, self._settings.claim)}
        may = granted(role for role, values in self._settings.roles.items() if held.intersection(values))
        return Caller(may, "proxy", clip(who), int(claims["exp"]) + _CLOCK_SKEW_SECONDS)

    async def _verified(self, token: str) -> dict[str, Any]:
        if (key := await self._keys.find(jwt.get_unverified_header(token).get("kid"))) is None:
            raise jwt.InvalidKeyError("Its key is not among SAGABUS_MONITOR_JWT_KEYS")
        return jwt.decode(
            token,
            key,
            _ALGORITHMS,
            options={"require": ["exp", "iss", "aud"], "enforce_minimum_key_length": True},
            issuer=self._settings.issuer,
            audience=self._settings.audience,
            leeway=_CLOCK_SKEW_SECONDS,
        )


def _values(found: Any, name: str) -> list[str]:
    """Dots lead into objects, but a name may have its own, as a URL or a client's id does."""
    if not name:
        return [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str)]
    keys = [key for key in found if f"{name}.".startswith(f"{key}.")] if isinstance(found, dict) else []
    return _values(found[key := max(keys, key=len)], name[len(key) + 1 :]) if keys else []
