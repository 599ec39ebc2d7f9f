"""`sagabus topics`."""

import shlex
from collections.abc import Iterable
from typing import Annotated

import typer
import uvloop

from sagabus.app import build_services
from sagabus.cli.options import Json, Modules, with_settings
from sagabus.cli.output import counted, say, say_json, say_table
from sagabus.contracts.access import Acl, acls_of, topics_of
from sagabus.discovery import discover
from sagabus.log.kafka import KafkaLog
from sagabus.log.safety import REPLICAS, safe_config
from sagabus.log.topics import CONFIGS, DEFAULT_PARTITIONS, SINGLE, Topics, channel_of
from sagabus.settings import Settings


@with_settings
def topics(
    modules: Modules,
    settings: Settings,
    create: Annotated[bool, typer.Option("--create", help="Create those that are missing.")] = False,
    acls: Annotated[bool, typer.Option("--acls", help="Print arguments for kafka-acls.sh, one call a line.")] = False,
    partitions: Annotated[int | None, typer.Option(metavar="N", help="Default: the namespace's, or 4.")] = None,
    json: Json = False,
) -> None:
    """List the topics that these modules need, create them, or print their ACLs. Only --create connects to Kafka."""
    if create and acls:
        raise typer.BadParameter("Give --create or --acls, not both.")
    if partitions is not None:
        settings = Settings.load(**{**dict(settings), "partitions": partitions})
    services = build_services(discover(modules).definitions)
    if acls:
        return _print_acls(acls_of(services, settings.namespace), json)
    names = topics_of(services, settings.namespace)
    if create:
        rows = uvloop.run(_create(names, settings))
    else:
        count = settings.partitions or DEFAULT_PARTITIONS
        rows = [(name, 1 if channel_of(name) in SINGLE else count, REPLICAS) for name in names]
    _print_topics(rows, json)
    if create and not json:
        say(f"All {counted(len(names), 'topic')} exist.")


async def _create(names: list[str], settings: Settings) -> list[tuple[str, int, int]]:
    log = KafkaLog(settings)
    try:
        namespace = Topics(log, settings.namespace, settings.partitions)
        await namespace.require(names)
        return [(name, namespace.known[name].partitions, namespace.known[name].replicas) for name in names]
    finally:
        await log.close()


def _print_topics(rows: list[tuple[str, int, int]], json: bool) -> None:
    lines = []
    for name, partitions, replicas in rows:
        config = CONFIGS[channel_of(name)] | safe_config(replicas)
        if json:
            say_json({"topic": name, "partitions": partitions, "replicas": replicas, "config": config})
        lines.append((name, partitions, replicas, ",".join(map("=".join, config.items()))))
    if not json:
        say_table([("TOPIC", "PARTITIONS", "REPLICAS", "CONFIG"), *lines])


def _print_acls(acls: Iterable[Acl], json: bool) -> None:
    for acl in acls:
        if json:
            say_json(acl._asdict())
        else:
            operations = [word for operation in acl.operations for word in ("--operation", operation)]
            resource = [f"--{acl.resource}", acl.name, "--resource-pattern-type", acl.pattern]
            say(shlex.join(["--add", "--allow-principal", f"User:{acl.user}", *operations, *resource]))
