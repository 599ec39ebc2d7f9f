"""The Faust app and its one table, whose changelog is written behind."""

import asyncio
import logging
from typing import Any, cast

import faust
import orjson
from faust.types.auth import SASLMechanism

from sagabus.errors import Unavailable
from sagabus.log.base import TopicSpec
from sagabus.log.kafka.connect import Tokens, tls_context
from sagabus.settings import Settings

_SENT_AT_ONCE = 200
_DELIVERY_SECONDS = 60


class Table(faust.Table[str, Any]):
    """Faust logs every change at once, which costs more than a busy saga leaves. This logs a key's last one."""

    logger = logging.getLogger("faust.table")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.unsaved: dict[str, bool] = {}
        """The keys changed since `save`, and whether the changelog may hold each."""

    def on_key_set(self, key: str, value: Any) -> None:
        self.unsaved.setdefault(key, key in self.data)

    def on_key_del(self, key: str) -> None:
        if not self.unsaved.setdefault(key, True):
            del self.unsaved[key]

    async def save(self) -> None:
        """Return once Kafka has every change, or raise `Unavailable`. Faust would pass over a send that failed."""
        keys, self.unsaved = list(self.unsaved), {}
        try:
            while keys:
                sends = [self._send(key) for key in keys[-_SENT_AT_ONCE:]]
                done, late = await asyncio.wait(sends, timeout=_DELIVERY_SECONDS)
                if (errors := [error for send in done if (error := send.exception())]) or late:
                    raise Unavailable(f"Kafka has not taken the changelog: {errors[0] if errors else 'no answer'!r}.")
                del keys[-_SENT_AT_ONCE:]
        finally:
            self.unsaved |= dict.fromkeys(keys, True)

    def _send(self, key: str) -> Any:
        if key in self.unsaved:
            self.unsaved[key] = True
        value = self.data.get(key)
        return self.send_changelog(0, key, value and orjson.dumps(value, default=list), value_serializer="raw")


def faust_app(settings: Settings, name: str) -> tuple[Any, Table]:
    # Faust makes its folders even for a table in memory, but not their parents.
    folder = settings.state_dir / settings.namespace / f"monitor.{name}"
    folder.mkdir(parents=True, exist_ok=True)
    app = faust.App(
        f"{settings.namespace}.monitor.{name}",
        broker=[f"kafka://{f'[{host}]' if ':' in host else host}:{port}" for host, port in settings.addresses],
        broker_credentials=_credentials(settings),
        broker_session_timeout=settings.session_timeout,
        broker_heartbeat_interval=settings.session_timeout / 3,
        broker_request_timeout=max(90, settings.session_timeout),
        datadir=folder,
        store="memory://",
        # Bounds the fetches that wait for the agent.
        stream_buffer_maxsize=4,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        Table=Table,
        loop=asyncio.get_running_loop(),
    )
    return app, cast(Table, app.Table("progress", partitions=1))


def changelog_of(table: Table) -> TopicSpec:
    # Kafka never compacts the open segment, so its size bounds the stale rows that a start must replay.
    config = {"cleanup.policy": "compact", "segment.bytes": str(8 * 1024 * 1024)}
    return TopicSpec(table.changelog_topic.get_topic_name(), 1, config)


def _credentials(settings: Settings) -> Any:
    files = settings.tls_ca_file, settings.tls_cert_file, settings.tls_key_file
    context = tls_context(*files) if settings.encrypted else None
    if settings.sasl_mechanism == "OAUTHBEARER" and settings.sasl_token:
        tokens = Tokens(settings.sasl_token, settings.extensions)
        return faust.auth.OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    if settings.sasl_password:
        return faust.SASLCredentials(
            username=settings.sasl_username,
            password=settings.sasl_password.get_secret_value(),
            mechanism=SASLMechanism(settings.sasl_mechanism),
            ssl_context=context,
        )
    return context and faust.SSLCredentials(context)
