"""Which JWTs hold, and how their keys are fetched from a real server."""

import asyncio
import json
import random
import time

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from sagabus.errors import BadInput
from sagabus.monitor import access, guard, keys
from sagabus.monitor.credentials import Credentials
from tests.monitor.access.callers import HEADER, Signer, claims, proxy_variables, signed
from tests.support.waiting import until_async

SHARED = "a-secret-that-both-sides-would-know"


class KeyServer:
    def __init__(self, signer):
        self.document, self.status, self.fetches = signer.jwks, 200, 0
        self.answering = asyncio.Event()
        self.answering.set()

    async def answer(self, _):
        self.fetches += 1
        await self.answering.wait()
        return web.json_response(self.document, status=self.status)


@pytest.fixture
async def served(signer):
    served, app = KeyServer(signer), web.Application()
    app.router.add_get("/keys", served.answer)
    async with TestServer(app) as server:
        served.url = server.make_url("/keys")
        yield served


@pytest.fixture
async def guarded():
    """Gives a function that asks /api/me with a JWT, behind a guard with these keys."""
    clients = []

    async def start(source, **changes):
        variables = proxy_variables(source, **changes)
        app = web.Application(middlewares=[guard.explain, guard.guard(Credentials(variables), True)])
        app.add_routes(access.routes)
        clients.append(client := TestClient(TestServer(app)))
        await client.start_server()

        async def ask(token):
            header = variables.get("SAGABUS_MONITOR_JWT_HEADER", "Authorization")
            reply = await client.get("/api/me", headers={header: token if header == HEADER else f"Bearer {token}"})
            return {"status": reply.status} | await reply.json()

        return ask

    yield start
    for client in clients:
        await client.close()


def pem(key, path):
    path.write_bytes(
        key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    return path


@pytest.mark.parametrize("source", ["url", "pem"])
async def test_only_a_current_jwt_of_this_proxy_for_this_monitor_holds(guarded, served, signer, source, tmp_path):
    served.document["keys"].append(jwt.algorithms.HMACAlgorithm.to_jwk(SHARED, as_dict=True) | {"kid": "shared"})
    ask = await guarded(served.url if source == "url" else pem(signer.key, tmp_path / "key.pem"))
    assert (await ask(signer.sign("view", aud=["other", "monitor"])))["may"] == ["view"]
    wrong = [{"iss": "https://sign-in"}, {"aud": "other"}, {"exp": time.time() - 60}, {"nbf": time.time() + 600}]
    missing = [{"iss": None}, {"aud": None}, {"exp": None}, {"email": None, "sub": None}]
    for token in [
        *(signer.sign("view", **changes) for changes in wrong + missing),
        Signer().sign("view"),
        jwt.encode(claims("view"), None, "none", {"kid": "first"}),
        signed(claims("view"), ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
        signed(claims("view"), rsa.generate_private_key(65537, 2048), "RS256"),
        *(signed(claims("view"), SHARED, "HS256", key_id) for key_id in ("first", "shared")),
        *("", "..", "a.b.c", "é.é.é", "W10.W10.W10"),
    ]:
        assert (await ask(token))["status"] == 401, token


async def test_a_damaged_jwt_gets_no_server_error(guarded, served, signer):
    ask, chance, token = await guarded(served.url), random.Random(1), signer.sign("view")
    for _ in range(200):
        at = chance.randrange(len(token) - 2)
        assert (await ask(token[:at] + chance.choice("Aa0-_=.%") + token[at:]))["status"] == 401


@pytest.mark.parametrize("algorithm", ["RS256", "PS512", "EdDSA"])
async def test_other_algorithms_in_the_authorization_header(guarded, tmp_path, algorithm):
    key = ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else rsa.generate_private_key(65537, 2048)
    ask = await guarded(pem(key, tmp_path / "key.pem"), HEADER=None)
    assert (await ask(signed(claims("send"), key, algorithm)))["may"] == ["send"]


@pytest.mark.parametrize(
    ("claim", "changes", "may", "who"),
    [
        ("groups", {"groups": ["other", 7, {}]}, ["view"], "ann@example.com"),
        ("groups", {"groups": "on call", "email": None}, ["view", "send"], "17"),
        ("realm.roles", {"realm": {"roles": ["on call"]}}, ["view", "send"], "ann@example.com"),
        ("realm.roles", {"realm": "on call"}, ["view"], "ann@example.com"),
        ("https://a.example/roles", {"https://a.example/roles": ["on call"]}, ["view", "send"], "ann@example.com"),
        ("access.a.b.roles", {"access": {"a": 1, "a.b": {"roles": ["on call"]}}}, ["view", "send"], "ann@example.com"),
        ("email", {}, ["view", "send"], "ann@example.com"),
        ("email", {"email_verified": False}, ["view"], "17"),
    ],
)
async def test_roles_and_the_name_come_from_claims(guarded, served, signer, claim, changes, may, who):
    ask = await guarded(served.url, CLAIM=claim, ROLES='{"view": ["*"], "send": ["on call", "ann@example.com"]}')
    assert await ask(signer.sign(**changes)) == {"status": 200, "who": who, "may": may, "sign_in": "proxy"}


@pytest.mark.parametrize("source", ["url", "file"])
async def test_a_new_key_is_taken_up_and_the_old_one_dropped(guarded, served, signer, source, monkeypatch, tmp_path):
    monkeypatch.setattr(keys, "PAUSE_SECONDS", 0)
    (file := tmp_path / "keys.json").write_text(json.dumps(signer.jwks))
    ask, successor = await guarded(served.url if source == "url" else file), Signer("second")
    assert (await ask(signer.sign()))["status"] == 200
    served.document = successor.jwks
    file.write_text(json.dumps(successor.jwks))
    assert [(await ask(each.sign()))["status"] for each in (successor, signer)] == [200, 401]


@pytest.mark.parametrize(("answer", "status"), [(200, 401), (500, 503)])
async def test_unknown_keys_cause_one_fetch(guarded, served, monkeypatch, answer, status):
    monkeypatch.setattr(keys, "PAUSE_SECONDS", 600)
    ask, served.status = await guarded(served.url), answer
    for _ in range(2):
        replies = await asyncio.gather(*(ask(Signer(f"key-{number}").sign()) for number in range(20)))
        assert ({reply["status"] for reply in replies}, served.fetches) == ({status}, 1)


async def test_a_hung_key_server_holds_up_nobody_and_a_withdrawn_key_lapses(guarded, served, signer, monkeypatch):
    ask = await guarded(served.url)
    await ask(signer.sign())
    monkeypatch.setattr(keys, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(keys, "FRESH_SECONDS", 0)
    served.answering.clear()
    served.document = Signer("second").jwks
    assert (await ask(signer.sign()))["status"] == 200
    await until_async(lambda: served.fetches == 2)
    assert ((await ask(signer.sign()))["status"], served.fetches) == (200, 2)
    served.answering.set()

    async def refused():
        return (await ask(signer.sign()))["status"] == 401

    await until_async(refused)


@pytest.mark.parametrize("document", [[], {"keys": "none"}, {"keys": [{"kty": "EC"}]}, {"keys": ["x" * 2**20]}])
async def test_old_keys_serve_through_an_outage_but_not_for_ever(guarded, served, signer, monkeypatch, document):
    monkeypatch.setattr(keys, "PAUSE_SECONDS", 0)
    ask = await guarded(served.url)
    await ask(signer.sign())
    served.document = document
    assert [(await ask(each.sign()))["status"] for each in (Signer("second"), signer)] == [401, 200]
    monkeypatch.setattr(keys, "STALE_SECONDS", 0)
    assert (await ask(signer.sign()))["status"] == 503


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ISSUER": None}, "SAGABUS_MONITOR_JWT_ISSUER: Field required"),
        ({"AUDIENCE": " "}, "SAGABUS_MONITOR_JWT_AUDIENCE"),
        ({"ROLES": "view=*"}, "SAGABUS_MONITOR_JWT_ROLES: Invalid JSON"),
        ({"ROLES": '{"admin": ["*"]}'}, "'view', 'payloads', 'send' or 'repair'"),
        ({"CLAIMS": "roles"}, "SAGABUS_MONITOR_JWT_CLAIMS"),
        ({"KEYS": "http://sign-in.example/keys"}, "without https"),
        ({"KEYS": "no-such-file"}, "No such file"),
        ({"KEYS": __file__}, "SAGABUS_MONITOR_JWT_KEYS cannot be used"),
    ],
)
def test_unsafe_settings_are_refused(changes, cause):
    with pytest.raises(BadInput, match=cause):
        Credentials(proxy_variables("https://sign-in.example/keys", **changes))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["pem", "jwks"])
async def test_a_key_file_may_have_been_saved_on_windows(guarded, signer, tmp_path, form, encoding):
    file = tmp_path / "keys"
    text = pem(signer.key, file).read_text() if form == "pem" else json.dumps(signer.jwks, indent=2)
    file.write_text(text, encoding, newline="\r\n")
    assert (await (await guarded(file))(signer.sign("send")))["may"] == ["send"]


@pytest.mark.parametrize("name", ["VIEW_TOKEN", "JWT_CLAIM", "JWT_ISSUER"])
def test_a_value_that_kept_its_quotes_is_refused(name):
    with pytest.raises(BadInput, match=f"{name} is in quotes"):
        Credentials(proxy_variables("https://sign-in.example") | {f"SAGABUS_MONITOR_{name}": f'"{SHARED}"'})
