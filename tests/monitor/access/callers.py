"""A token for each role, and a sign-in proxy's signer."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from tests.monitor.stage import TOKEN

SECRET = "s3cret-of-a-customer"
HEADER = "X-Signed-In"
ROLES = ["view", "payloads", "send", "repair"]
TOKENS = {role: f"the-token-that-may-{role}" for role in ROLES}
MAY = {
    "view": ["view"],
    "payloads": ["view", "payloads"],
    "send": ["send"],
    "repair": ["view", "payloads", "repair"],
}


def bearer(role=None):
    return {"Authorization": f"Bearer {TOKENS[role] if role else TOKEN}"}


class Signer:
    def __init__(self, key_id="first"):
        self.key_id, self.key = key_id, ec.generate_private_key(ec.SECP256R1())

    @property
    def jwks(self):
        return {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": self.key_id}]}

    def sign(self, *roles, **changes):
        return signed(claims(*roles, **changes), self.key, "ES256", self.key_id)

    def headers(self, *roles, **changes):
        return {HEADER: self.sign(*roles, **changes)}


def signed(claims, key, algorithm, key_id="first"):
    return jwt.encode(claims, jwt.Key.load(key, algorithm), headers={"kid": key_id})


def claims(*roles, **changes):
    """One that is given as None is left out."""
    usual = {"iss": "https://sign-in.example", "aud": "monitor", "exp": time.time() + 600, "sub": "17"}
    usual |= {"email": "ann@example.com", "groups": [f"{role}-team" for role in roles]}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def proxy_variables(keys, **changes):
    usual = {"KEYS": str(keys), "ISSUER": "https://sign-in.example", "AUDIENCE": "monitor", "HEADER": HEADER}
    usual["ROLES"] = json.dumps({role: [f"{role}-team"] for role in ROLES})
    return {f"SAGABUS_MONITOR_JWT_{name}": value for name, value in (usual | changes).items() if value is not None}


def stuck_run(monitor, process_id):
    monitor.begin("vault", process_id, {"secret": SECRET, "fate": "stuck"})
    return monitor.reaches("vault", process_id, "stuck")
