"""Which errors make a dead letter and which are tried again, with what real libraries raise."""

import asyncio
import csv
import gzip
import json
import ssl
import struct
from xml.etree import ElementTree

import httpx
import jsonschema
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from sagabus import BadInput, Event, Fail, RetryLater
from sagabus.bridge import Bridge, Mapped, Record
from sagabus.errors import Forgotten
from sagabus.testing import Sandbox
from tests.bridge.refunds_pb2 import RefundRequest
from tests.bridge.registry import CHARGE, avro, schema_registry

VALUE = SerializationContext("in", MessageField.VALUE)


class Parsed(Event, type="parser.parsed"):
    number: int = 0


def parsing(parse, *values):
    """A sandbox whose source has been given these values."""
    bridge = Bridge("parser")

    @bridge.source("in")
    def source(record: Record) -> Mapped[Parsed]:
        parse(record.value)
        return Mapped(Parsed(), "p")

    box = Sandbox(bridge)
    for value in values:
        box.write("in", None, value)
    return box


def outcome(box):
    return len(box.sent(Parsed)), len(box.dead_letters())


def raising(error, cause=None, context=None):
    def parse(_):
        try:
            if context:
                raise context
        finally:
            raise error from cause

    return parse


@pytest.fixture
def registry():
    with schema_registry() as server, SchemaRegistryClient({"url": server.url, "max.retries": 0}) as client:
        server.client = client
        yield server


@pytest.mark.parametrize(
    "parse",
    [
        raising(Fail("no such order")),
        raising(ValueError(), context=asyncio.CancelledError()),
        lambda _: list(next(iter(())) for _ in "a"),  # noqa: C400
        json.loads,
        bytes.decode,
        gzip.decompress,
        ElementTree.fromstring,
        Parsed.model_validate_json,
        RefundRequest.FromString,
        lambda value: Record(value).read(),
        lambda value: json.loads("[" * 1_000_000),
        lambda value: struct.unpack(">q", value),
        lambda value: list(csv.reader(["a\rb"])),
        lambda value: jsonschema.validate(1, {"type": "string"}),
        lambda value: RefundRequest(cents=2**70),
        lambda value: ProtobufDeserializer(RefundRequest)(b"\0\0\0\0\1\0" + value, VALUE),
        lambda value: next(iter(())),
        raising(BadInput("No such customer."), cause=OSError()),
        raising(Forgotten()),
        raising(ExceptionGroup("", [KeyError(), ValueError()])),
    ],
)
def test_bad_data_is_a_dead_letter_at_once(parse):
    with parsing(parse, b"\xff\xff\xff") as box:
        assert outcome(box) == (0, 1)


@pytest.mark.parametrize(
    "parse",
    [
        *map(raising, [TimeoutError(), RuntimeError(), SystemExit(), KeyboardInterrupt(), asyncio.CancelledError()]),
        raising(ssl.SSLCertVerificationError()),
        raising(asyncio.IncompleteReadError(b"", 4)),
        raising(RetryLater(), context=KeyError()),
        raising(ValueError(), cause=ConnectionResetError()),
        raising(KeyError(), context=TimeoutError()),
        raising(ExceptionGroup("", [KeyError(), OSError()])),
        lambda value: httpx.Response(503, text="<html>").json(),
        lambda value: asyncio.get_running_loop(),
    ],
)
def test_any_other_error_keeps_the_record(parse):
    broken = [parse]
    with parsing(lambda value: broken and parse(value), b"{}") as box:
        box.advance(600)
        assert outcome(box) == (0, 0)
        broken.clear()
        box.advance(60)
        assert outcome(box) == (1, 0)


def test_bad_avro_is_a_dead_letter_and_holds_up_nothing(registry):
    good = avro("17", 5)
    bad = [b"", b'{"json": true}', good[:3], good[:-1], good[:5] + b"\x04\xff\xff\x00"]
    with parsing(lambda value: AvroDeserializer(registry.client)(value, VALUE), *bad, good) as box:
        assert outcome(box) == (1, len(bad))


def test_avro_that_does_not_fit_the_readers_schema_is_a_dead_letter(registry):
    schema = json.dumps(CHARGE | {"fields": [{"name": "other", "type": "int"}]})
    with parsing(lambda value: AvroDeserializer(registry.client, schema)(value, VALUE), avro("17", 5)) as box:
        assert outcome(box) == (0, 1)


def test_an_unknown_schema_id_is_given_a_moment_and_a_run_of_them_no_more(registry):
    from_avro = AvroDeserializer(registry.client)
    with parsing(lambda value: from_avro(value, VALUE), *[avro("17", 5, schema_id=9)] * 5, avro("17", 5)) as box:
        box.advance(4)
        assert outcome(box) == (0, 0)
        box.advance(4)
        assert outcome(box) == (1, 5)


@pytest.mark.parametrize(
    "outage",
    [(503, "<html>"), (500, '{"error_code": 50001}'), (401, "{}"), (404, "<html>"), (200, "<html>"), (200, "")],
)
def test_no_outage_of_the_registry_makes_a_dead_letter(registry, outage):
    registry.outage, from_avro = outage, AvroDeserializer(registry.client)
    with parsing(lambda value: from_avro(value, VALUE), avro("17", 5)) as box:
        box.advance(20)
        assert outcome(box) == (0, 0)
        registry.outage = None
        box.advance(20)
        assert outcome(box) == (1, 0)
