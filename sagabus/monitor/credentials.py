"""The credentials that a monitor accepts, and the caller that each stands for."""

import hmac
import re
from collections.abc import Mapping

from aiohttp import web

from sagabus.errors import BadInput
from sagabus.monitor.access import GRANTS, Caller, granted
from sagabus.monitor.proxy import Proxy

MAIN_TOKEN = "SAGABUS_MONITOR_TOKEN"

_TOKENS = {MAIN_TOKEN: granted(GRANTS)} | {f"SAGABUS_MONITOR_{role.upper()}_TOKEN": may for role, may in GRANTS.items()}
_TOKEN_NAME = re.compile(r"SAGABUS_MONITOR_(\w+_)?TOKEN")
_QUOTED = re.compile(r"""(["']).*\1""", re.DOTALL)
_SHORTEST_TOKEN = 16


class Credentials:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """Raises `BadInput` if one is unsafe."""
        for name, value in environment.items():
            # Release 0.1.0 took quotes as a part of the main token.
            if name.startswith("SAGABUS_MONITOR_") and name != MAIN_TOKEN and _QUOTED.fullmatch(value.strip()):
                raise BadInput(f"{name} is in quotes, which Docker's --env-file does not remove. Write it without.")
        self._tokens = _tokens(environment)
        self._proxy = Proxy.configured(environment)

    def __bool__(self) -> bool:
        return bool(self._tokens or self._proxy)

    @property
    def has_roles(self) -> bool:
        return bool(self._tokens.keys() - {MAIN_TOKEN} or self._proxy)

    @property
    def missing(self) -> str:
        """What to tell a caller who is not known."""
        remedy = "Sign in through the proxy, or send" if self._proxy else "Send"
        return f"The token is missing or wrong. {remedy} it as `Authorization: Bearer TOKEN`."

    async def identify(self, request: web.Request) -> Caller | None:
        """A token travels in a header, never in a cookie, so a browser cannot be made to add it for another site."""
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        for name, token in self._tokens.items():
            if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(errors="replace"), token.encode()):
                return Caller(_TOKENS[name], "token", caveat=" (unverified)" if self._proxy else "")
        return await self._proxy.identify(request) if self._proxy else None


def _tokens(environment: Mapping[str, str]) -> dict[str, str]:
    """A role's token that is misspelt or empty is refused: on loopback, going without it would leave reads open."""
    tokens = {name: token.strip() for name, token in environment.items() if _TOKEN_NAME.fullmatch(name)}
    if not tokens.get(MAIN_TOKEN):
        tokens.pop(MAIN_TOKEN, None)
    remedy = "Make one with: openssl rand -hex 24"
    names: dict[str, str] = {}
    for name, token in tokens.items():
        if name not in _TOKENS:
            raise BadInput(f"{name} is the token of no role. Use one of: {', '.join(_TOKENS)}.")
        if len(token) < _SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
            raise BadInput(f"{name} must be at least {_SHORTEST_TOKEN} ASCII characters, with no space. {remedy}")
        if names.setdefault(token, name) != name:
            raise BadInput(f"{name} equals {names[token]}. Each role needs a token of its own. {remedy}")
    return tokens
