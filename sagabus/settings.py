"""Settings, from arguments or from `SAGABUS_*` variables."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, FilePath, ImportString, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from sagabus.errors import BadInput

TokenCallback = Callable[[], str | Awaitable[str]]


class Settings(BaseSettings):
    """How a process reaches Kafka and where it keeps its files. Each field defaults to its `SAGABUS_*` variable."""

    model_config = SettingsConfigDict(
        env_prefix="SAGABUS_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    brokers: str = "127.0.0.1:9092"
    """Bootstrap addresses as `host:port`, separated by commas."""

    namespace: str = Field("sagabus", pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")
    """The first segment of every topic, group and transactional id."""

    partitions: int | None = Field(None, ge=1, le=1024)
    """Default: what the namespace has, or 4 for a new one. It caps the processes per service; more cost throughput."""

    state_dir: Path = Path(".sagabus")
    """Holds the state stores. Losing it costs a restore from Kafka and nothing else."""

    metrics_host: str = "127.0.0.1"

    metrics_port: int | None = Field(None, ge=0, le=65535)
    """Default: 9464, or a free port if that is taken. 0 is any free port."""

    session_timeout: float = Field(10, ge=1, le=300)
    """Seconds until a silent process loses its partitions. Too low, a pause moves them; too high, a crash stalls."""

    threads: int | None = Field(None, ge=1, le=1024)
    """For the handlers of each participant, and the local steps of each saga. Default: 64, or 10 with Django.

    Too low, calls wait their turn; too high, they can swamp what they call, or use up a database's connections.
    """

    client_id: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,249}$")
    """What Kafka's quotas and logs call this process. Default: the namespace; for a worker, `NAMESPACE.SERVICE`."""

    tls: bool = False
    tls_ca_file: FilePath | None = None
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None

    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_token: ImportString[TokenCallback] | None = Field(None, repr=False)
    """For OAUTHBEARER: a function that returns a token, or its `module:name`."""
    sasl_extensions: str = Field("", repr=False)
    """For OAUTHBEARER: `name=value` pairs that go with the token, separated by commas."""

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Build settings from the environment and the given values that are not None. Raises `BadInput`."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            problems = (
                "".join(f"Setting {name} (SAGABUS_{str(name).upper()}): " for name in problem["loc"][:1])
                + problem["msg"].removeprefix("Value error, ")
                for problem in error.errors()
            )
            raise BadInput("\n".join(problems)) from None

    @property
    def addresses(self) -> list[tuple[str, int]]:
        """Internal: `brokers` as pairs of host and port."""
        return _addresses(self.brokers)

    @property
    def client_name(self) -> str:
        """Internal: the client id to give to Kafka."""
        return self.client_id or self.namespace

    @property
    def extensions(self) -> dict[str, str]:
        """Internal: `sasl_extensions` as a dict."""
        return _extensions(self.sasl_extensions)

    def of_service(self, service: str) -> Self:
        """Internal: a copy with the service's own client id, so that it does not share a quota with every other."""
        return self.model_copy(update={"client_id": self.client_id or f"{self.namespace}.{service}"})

    @property
    def encrypted(self) -> bool:
        """Internal: whether any setting turns TLS on."""
        return self.tls or self.tls_ca_file is not None or self.tls_cert_file is not None

    @field_validator("brokers")
    @classmethod
    def _check_brokers(cls, brokers: str) -> str:
        _addresses(brokers)
        return brokers

    @field_validator("sasl_extensions")
    @classmethod
    def _check_extensions(cls, extensions: str) -> str:
        _extensions(extensions)
        return extensions

    @field_validator("sasl_token", mode="wrap")
    @classmethod
    def _import_callback(cls, given: Any, load: Callable[[Any], Any]) -> Any:
        try:
            return load(given)
        except Exception:  # its text would repeat the value, which may be a token
            raise ValueError("it must be the `module:name` of a function that can be imported.") from None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if self.sasl_extensions and self.sasl_mechanism != "OAUTHBEARER":
            raise ValueError("SAGABUS_SASL_EXTENSIONS is only for SAGABUS_SASL_MECHANISM=OAUTHBEARER.")
        if self.sasl_mechanism == "OAUTHBEARER":
            if self.sasl_token is None:
                raise ValueError("OAUTHBEARER needs SAGABUS_SASL_TOKEN: the `module:name` of a function.")
        elif self.sasl_mechanism:
            if self.sasl_username is None or self.sasl_password is None:
                raise ValueError(f"{self.sasl_mechanism} needs SAGABUS_SASL_USERNAME and SAGABUS_SASL_PASSWORD.")
        elif self.sasl_username or self.sasl_password or self.sasl_token:
            raise ValueError("Credentials are set without a mechanism. Set SAGABUS_SASL_MECHANISM.")
        return self


def _extensions(text: str) -> dict[str, str]:
    pairs = [pair.strip() for pair in text.split(",") if pair.strip()]
    # RFC 7628 allows no other names, and keeps "auth" for the token.
    if not all(re.fullmatch(r"(?!auth=)[A-Za-z]+=[ -~]+", pair) for pair in pairs):
        raise ValueError("give name=value pairs with letters for names, such as logicalCluster=a,identityPoolId=b.")
    return dict(pair.split("=", 1) for pair in pairs)


def _addresses(brokers: str) -> list[tuple[str, int]]:
    addresses = []
    for address in brokers.replace(",", " ").split():
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535 or "/" in host or "@" in host:
            # The text is not repeated: an address with a scheme may hold a password.
            raise ValueError("each address must be host:port, such as 127.0.0.1:9092, with no scheme.")
        addresses.append((host.strip("[]"), int(port)))
    if not addresses:
        raise ValueError("give at least one host:port.")
    return addresses
