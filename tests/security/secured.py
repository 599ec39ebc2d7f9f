"""A Kafka with TLS, SASL and an authorizer, and the ACLs that docs/security.md lists."""

import base64
import contextlib
import json
import re
import subprocess
import time
from pathlib import Path

from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest

from sagabus import Settings
from sagabus.broker import HOST, Broker, free_ports
from sagabus.broker.ports import is_listening
from sagabus.contracts.access import Acl
from tests.support import require, until_async

ROOT = Path(__file__).parents[2]
NAMESPACE = "shop"
MODULES = ["consumers.checkout", "consumers.stock", "consumers.payments", "consumers.shipping"]

PARTICIPANTS = ["payments", "shipping", "stock"]
HEARD = {"checkout": PARTICIPANTS, "payments": ["shipping"], "shipping": ["returns"], "stock": ["payments"]}
COMMANDED = {"checkout": PARTICIPANTS}
USERS = [*HEARD, "checkout.starter", "checkout.operator", "monitor", "admin"]

_RESOURCES = {"topic": 2, "group": 3, "transactional-id": 5}
_PATTERNS = {"literal": 3, "prefixed": 4}
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Describe": 8, "DescribeConfigs": 10}
_ALLOW = 3
_MODULE = "org.apache.kafka.common.security"


def password(user):
    return f"pw-of-{user}-Zq81"


def token(user, lifetime=3600):
    """Unsigned, which is what Kafka's built-in validator takes."""
    now = int(time.time())
    parts = {"alg": "none"}, {"sub": user, "iat": now - 7200, "exp": now + lifetime}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def documented_acls(heading=None):
    """The table under that heading, filled in for the shop's checkout. By default, all that it needs to run."""
    if heading is None:
        return documented_acls("ACLs") | documented_acls("Locks")
    section = re.search(rf"## {heading}\n.*?\n(\|.*?)\n\n", (ROOT / "docs/security.md").read_text(), re.S)[1]
    acls = set()
    for user, resource, name, operations in re.findall(r"^\| `(.+)` \| (.+) \| `(.+)` \| (.+) \|$", section, re.M):
        for service in HEARD if user == "SERVICE" else ["checkout"]:
            others = HEARD[service] if "HEARD" in name else COMMANDED.get(service, []) if "COMMANDED" in name else [""]
            for other in others:
                values = {
                    "NAMESPACE": NAMESPACE,
                    "SERVICE": service,
                    "SAGA": service,
                    "LOCK": "order-lock",
                    "HEARD": other,
                    "COMMANDED": other,
                }
                pattern = "prefixed" if name.endswith("*") else "literal"
                who, what = _filled(user, values), _filled(name.removesuffix("*"), values)
                acls.add(Acl(who, resource, pattern, what, tuple(operations.split(", "))))
    return acls


def _filled(text, values):
    return re.sub("[A-Z]+", lambda word: values[word[0]], text)


class Secured:
    """`broker.port` takes SASL over TLS, and `mutual_port` client certificates."""

    def __init__(self, folder):
        self.folder = folder
        self._make_certificates()
        port, self.mutual_port, self._inner_port, controller = free_ports(4)
        ports = {"SASL_SSL": port, "SSL": self.mutual_port, "PLAINTEXT": self._inner_port, "CONTROLLER": controller}
        sasl = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
        properties = {
            "listeners": ",".join(f"{name}://{HOST}:{number}" for name, number in ports.items()),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "broker.both",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": folder / "ca.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN,OAUTHBEARER",
            sasl("scram-sha-512"): f"{_MODULE}.scram.ScramLoginModule required;",
            sasl("scram-sha-256"): f"{_MODULE}.scram.ScramLoginModule required;",
            sasl("plain"): f'{_MODULE}.plain.PlainLoginModule required user_admin=" {password("admin")} ";',
            sasl("oauthbearer"): f"{_MODULE}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
            # With this, a session ends when its token does.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # The node itself, and `grant`, on the listeners without TLS.
            "super.users": "User:ANONYMOUS",
        }
        accounts = [*(("512", user) for user in USERS), ("256", "admin")]
        scram = [f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={password(user)}]" for bits, user in accounts]
        self.broker = Broker(
            folder / "kafka", port, properties=properties, controller_port=controller, format_arguments=scram
        )

    def values(self, user, **changes):
        values = {
            "brokers": self.broker.address,
            "namespace": NAMESPACE,
            "state_dir": self.folder / "state",
            "tls_ca_file": self.folder / "ca.pem",
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_username": user,
            "sasl_password": password(user),
        }
        return {name: value for name, value in (values | changes).items() if value is not None}

    def settings(self, user, **changes):
        return Settings(**self.values(user, **changes))

    def environment(self, user, **changes):
        return {f"SAGABUS_{name.upper()}": str(value) for name, value in self.values(user, **changes).items()}

    def with_token(self, callback):
        return self.settings(None, sasl_mechanism="OAUTHBEARER", sasl_password=None, sasl_token=callback)

    async def grant(self, acls):
        """Returns once the broker applies them, which is a little after the controller has taken them."""
        await until_async(lambda: is_listening(self._inner_port) and is_listening(self.mutual_port))
        with contextlib.closing(await create_conn(HOST, self._inner_port)) as connection:
            for acl in acls:
                resource = _RESOURCES[acl.resource], acl.name, _PATTERNS[acl.pattern]
                for operation in acl.operations:
                    entry = *resource, f"User:{acl.user}", "*", _OPERATIONS[operation], _ALLOW
                    response = await connection.send(CreateAclsRequest(*entry))
                    assert not response.creation_responses[0][0], response

            async def has_the_last():
                return (await connection.send(DescribeAclsRequest(*entry))).resources

            await until_async(has_the_last)

    def _make_certificates(self):
        signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        authority = "-addext keyUsage=keyCertSign"
        for name, options in {
            "ca": authority,
            "stranger": authority,
            "broker": f"{signed} -addext subjectAltName=IP:{HOST}",
            "admin": signed,
        }.items():
            new = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -subj /CN={name}"
            self.openssl(f"{new} -keyout {name}.key -out {name}.pem {options}")
        both = [(self.folder / f"broker.{part}").read_text() for part in ("key", "pem")]
        (self.folder / "broker.both").write_text("".join(both))

    def openssl(self, arguments):
        subprocess.run([require("openssl"), *arguments.split()], cwd=self.folder, check=True, capture_output=True)
