"""Framing and deadlines: with Kafka behind a relay that cuts its bytes up, and with what is not Kafka."""

import asyncio
import contextlib

import pytest
from aiokafka.protocol.admin import ApiVersionRequest

from sagabus import Settings
from sagabus.broker import HOST
from sagabus.log.kafka import connect as connecting
from sagabus.log.kafka.connect import connect
from sagabus.log.kafka.metadata import MetadataRequest
from tests.support import until_async


class Relay:
    """Passes on what the broker has said in pieces of `size` bytes, while `flowing` is set."""

    def __init__(self, address):
        self.settings, self.size, self.flowing = Settings(brokers=address), 2**20, asyncio.Event()
        self.flowing.set()
        self.clients = []

    async def serve(self, from_client, to_client):
        from_broker, to_broker = await asyncio.open_connection(*self.settings.addresses[0])
        self.clients.append(to_client)
        answering = asyncio.create_task(self._answer(from_broker, to_client))
        with contextlib.closing(to_broker), contextlib.closing(to_client), contextlib.suppress(ConnectionError):
            while data := await from_client.read(2**20):
                to_broker.write(data)
        answering.cancel()

    async def _answer(self, from_broker, to_client):
        while data := await from_broker.read(self.size):
            await self.flowing.wait()
            to_client.write(data)
            for _ in range(3):  # so that the client reads each piece by itself
                await asyncio.sleep(0)

    async def link(self, timeout=30):
        return await connect(self.settings, HOST, self.port, timeout)


@pytest.fixture
async def relay(broker):
    relay = Relay(broker.address)
    async with await asyncio.start_server(relay.serve, HOST, 0) as server:
        relay.port = server.sockets[0].getsockname()[1]
        yield relay
        await until_async(lambda: all(client.is_closing() for client in relay.clients))


@pytest.mark.parametrize("size", [1, 7, 100, 2**20])
async def test_each_request_gets_its_own_answer_however_the_bytes_arrive(relay, namespace, size):
    with contextlib.closing(await relay.link()) as link:
        relay.size, names = size, [f"{namespace}.{number}" for number in range(6)]
        asked = [link.send(MetadataRequest([name])) for name in names]
        asked.pop(2).cancel()
        assert [response.topics[0][1] for response in await asyncio.gather(*asked)] == names[:2] + names[3:]


async def test_silence_fails_every_request_and_ends_the_connection(relay):
    link = await relay.link(timeout=2)
    relay.flowing.clear()
    errors = await asyncio.gather(*(link.send(ApiVersionRequest()) for _ in range(2)), return_exceptions=True)
    assert [type(error) for error in errors] == [TimeoutError] * 2 and not link.is_usable()


async def test_a_connection_that_the_other_side_closes_fails_what_waits(relay):
    link = await relay.link()
    relay.flowing.clear()
    asked = link.send(ApiVersionRequest())
    relay.clients[0].close()
    with pytest.raises(ConnectionError):
        await asked
    assert not link.is_usable()


async def test_an_idle_connection_is_closed_but_not_one_that_waits(relay, monkeypatch):
    monkeypatch.setattr(connecting, "_IDLE_MS", 500)
    link = await relay.link()
    relay.flowing.clear()
    asked = link.send(ApiVersionRequest())
    await asyncio.sleep(1)
    relay.flowing.set()
    assert (await asked).api_versions
    await until_async(lambda: not link.is_usable())


@pytest.mark.parametrize(
    "said", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\0\0\0\5\0\0\0\1\0"], ids=["HTTP", "cut short"]
)
async def test_an_answer_that_is_not_kafkas_fails_at_once(said):
    async def serve(reader, writer):
        with contextlib.closing(writer):
            await reader.read(1)
            writer.write(said)
            await reader.read()

    async with await asyncio.start_server(serve, HOST, 0) as server:
        port = server.sockets[0].getsockname()[1]
        with pytest.raises(ConnectionError, match="answer"):
            await connect(Settings(brokers=f"{HOST}:{port}"), HOST, port, 30)
