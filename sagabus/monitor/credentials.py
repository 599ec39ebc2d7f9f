"""The credentials that a monitor accepts, and the caller that each stands for."""

import hmac
from collections.abc import Mapping

from aiohttp import web

from sagabus.errors import BadInput
from sagabus.monitor.access import GRANTS, Caller, granted

MAIN_TOKEN = "SAGABUS_MONITOR_TOKEN"

_TOKENS = {MAIN_TOKEN: granted(GRANTS)} | {f"SAGABUS_MONITOR_{role.upper()}_TOKEN": may for role, may in GRANTS.items()}
_SHORTEST_TOKEN = 16


class Credentials:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """Raises `BadInput` if one is unsafe."""
        self._tokens = {name: token for name in _TOKENS if (token := environment.get(name, "").strip())}
        _check_tokens(self._tokens)

    def __bool__(self) -> bool:
        return bool(self._tokens)

    @property
    def has_roles(self) -> bool:
        return bool(self._tokens.keys() - {MAIN_TOKEN})

    async def identify(self, request: web.Request) -> Caller | None:
        """A token travels in a header, never in a cookie, so a browser cannot be made to add it for another site."""
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        for name, token in self._tokens.items():
            if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(errors="replace"), token.encode()):
                return Caller(_TOKENS[name], "token")
        return None


def _check_tokens(tokens: Mapping[str, str]) -> None:
    remedy = "Make one with: openssl rand -hex 24"
    names: dict[str, str] = {}
    for name, token in tokens.items():
        if len(token) < _SHORTEST_TOKEN or not all("!" <= character <= "~" for character in token):
            raise BadInput(f"{name} must be at least {_SHORTEST_TOKEN} ASCII characters, with no space. {remedy}")
        if names.setdefault(token, name) != name:
            raise BadInput(f"{name} equals {names[token]}. Each role needs a token of its own. {remedy}")
