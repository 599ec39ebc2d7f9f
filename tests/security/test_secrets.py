"""Each way to authenticate, each way that it fails, and what is said of secrets meanwhile."""

import asyncio
import logging
import time
import traceback

import pytest

from consumers.checkout import checkout
from sagabus import App, BadInput, Client, Refused, Settings, Unavailable
from sagabus.broker import HOST
from tests.security.conftest import sagabus
from tests.security.secured import NAMESPACE, password, token
from tests.support import until_async

WRONG = "wrong-Zq81"
TOKEN, EXPIRED = token("admin"), token("admin", lifetime=-3600)
NO_SASL = {"sasl_mechanism": None, "sasl_username": None, "sasl_password": None}


def assert_no_secret(text):
    for secret in "Zq81", TOKEN.split(".")[1], EXPIRED.split(".")[1]:
        assert secret not in text


@pytest.fixture(autouse=True)
def everything_is_logged_and_no_secret(caplog, capfd):
    caplog.set_level(logging.DEBUG)
    yield
    assert_no_secret("".join(map(logging.Formatter().format, caplog.get_records("call"))))
    assert_no_secret("".join(capfd.readouterr()))


async def topics_seen(settings):
    async with Client(settings) as bus:
        assert_no_secret(f"{settings} {settings!r} {settings.model_dump()} {bus!r} {vars(bus)}")
        return await bus.connection.log.partition_counts()


async def failure(settings, kind):
    """What a client and a worker both say. Neither may go on trying."""
    said = []
    for attempt in topics_seen, lambda settings: App(checkout, settings=settings).run():
        with pytest.raises(kind) as raised:
            await asyncio.wait_for(attempt(settings), 60)
        assert_no_secret(repr(raised.value) + "".join(traceback.format_exception(raised.value)))
        said.append(str(raised.value))
    return said


def mutual(secured, **files):
    files = {"tls_cert_file": secured.folder / "admin.pem", "tls_key_file": secured.folder / "admin.key", **files}
    return secured.settings("admin", brokers=f"{HOST}:{secured.mutual_port}", **NO_SASL, **files)


def plain_token():
    return TOKEN


async def async_token():
    return TOKEN


WAYS = {
    "scram-512": lambda s: s.settings("admin"),
    "scram-256": lambda s: s.settings("admin", sasl_mechanism="SCRAM-SHA-256"),
    "plain, with spaces": lambda s: s.settings("admin", sasl_mechanism="PLAIN", sasl_password=f" {password('admin')} "),
    "token": lambda s: s.with_token(plain_token),
    "async token": lambda s: s.with_token(async_token),
    "token by name": lambda s: s.with_token(f"{__name__}:async_token"),
    "client certificate": mutual,
}


@pytest.mark.parametrize("way", WAYS)
async def test_it_authenticates(secured, way):
    # Kafka shows a user only the topics that it has an ACL for.
    assert f"{NAMESPACE}.checkout.commands" in await topics_seen(WAYS[way](secured))


async def test_a_worker_and_a_client_outlive_their_tokens(secured, caplog):
    def as_user(user):
        return secured.with_token(lambda: token(user, lifetime=6))

    async with App(checkout, settings=as_user("checkout")), Client(as_user("checkout.operator")) as operator:
        await operator.counts("checkout", 60)
        all_expired = time.time() + 7

        async def answers_with_new_tokens():
            asked = time.time()
            return "running" in await operator.counts("checkout", 60) and asked > all_expired

        await until_async(answers_with_new_tokens, 60)
    assert [record.getMessage() for record in caplog.records if "is interrupted" in record.getMessage()] == []


REFUSALS = {
    "scram password": (lambda s: s.settings("admin", sasl_password=WRONG), "refused SCRAM-SHA-512 authentication"),
    "unknown user": (lambda s: s.settings("nobody"), "refused SCRAM-SHA-512 authentication"),
    "plain password": (lambda s: s.settings("admin", sasl_mechanism="PLAIN"), "refused PLAIN authentication"),
    "expired token": (lambda s: s.with_token(lambda: EXPIRED), "refused OAUTHBEARER authentication"),
    "malformed token": (lambda s: s.with_token(lambda: WRONG), "refused OAUTHBEARER authentication"),
    "other authority": (lambda s: s.settings("admin", tls_ca_file=s.folder / "stranger.pem"), "is not trusted"),
    "system authorities": (lambda s: s.settings("admin", tls_ca_file=None, tls=True), "is not trusted"),
    "other host": (lambda s: s.settings("admin", brokers=f"localhost:{s.broker.port}"), "Hostname mismatch"),
    "key as authority": (lambda s: s.settings("admin", tls_ca_file=s.folder / "ca.key"), "cannot be read"),
}


@pytest.mark.parametrize("case", REFUSALS)
async def test_it_is_refused_clearly(secured, case):
    settings, expected = REFUSALS[case]
    for said in await failure(settings(secured), Refused):
        assert expected in said


def broken_callback():
    raise OSError(f"The provider refused the client secret {WRONG}")


SILENCES = {
    "no tls": (lambda s: s.settings("admin", tls_ca_file=None), "TLS and SASL settings"),
    "no sasl": (lambda s: s.settings("admin", **NO_SASL), "TLS and SASL settings"),
    "no certificate": (lambda s: mutual(s, tls_cert_file=None, tls_key_file=None), "TLS and SASL settings"),
    "broken callback": (lambda s: s.with_token(broken_callback), "The token callback raised OSError"),
}


@pytest.mark.parametrize("case", SILENCES)
async def test_a_broker_that_hangs_up_points_to_the_settings(secured, case):
    settings, expected = SILENCES[case]
    for said in await failure(settings(secured), Unavailable):
        assert expected in said


async def test_an_encrypted_key_is_refused_without_a_prompt(secured):
    secured.openssl("pkey -in admin.key -aes128 -passout pass:phrase -out locked.key")
    for said in await failure(mutual(secured, tls_key_file=secured.folder / "locked.key"), Refused):
        assert "not encrypted" in said


def test_sagabus_run_exits_on_a_wrong_password(secured):
    environment = secured.environment("checkout", sasl_password=WRONG, metrics_port=0)
    done = sagabus("run", "consumers.checkout", **environment)
    assert done.returncode and "refused SCRAM-SHA-512 authentication" in done.stderr
    assert "Traceback" not in done.stderr
    assert_no_secret(done.stdout + done.stderr)


@pytest.mark.parametrize(
    "given",
    [
        {"sasl_mechanism": "OAUTHBEARER", "sasl_token": TOKEN},
        {"sasl_mechanism": "OAUTHBEARER", "sasl_token": WRONG},
        {"sasl_password": WRONG},
        {"sasl_mechanism": "PLAIN", "sasl_password": WRONG},
        {"sasl_pasword": WRONG},
        {"brokers": f"kafka://me:{WRONG}@{HOST}:9092"},
    ],
    ids=["a token as callback", "a word as callback", "no mechanism", "no user", "misspelt", "in the address"],
)
def test_a_mistaken_setting_is_not_repeated(given):
    for make, kind in (Settings.load, BadInput), (Settings, ValueError):
        with pytest.raises(kind) as raised:
            make(**given)
        assert_no_secret(repr(raised.value) + "".join(traceback.format_exception(raised.value)))
