from sagabus import Client, Settings
from sagabus.log.base import TopicSpec
from sagabus.monitor import waiting as waiting_module
from sagabus.monitor.waiting import Waiting


async def test_records_are_counted_while_that_is_cheap_and_then_offsets(broker, namespace, monkeypatch):
    async with Client(Settings(brokers=broker.address, namespace=namespace)) as bus:
        log, partition = bus.connection.log, (f"{namespace}.input", 0)
        await log.create([TopicSpec(partition[0], 1, {})])
        writer, waiting = await log.writer(namespace), Waiting(log)

        async def after(*values):
            last = (await writer.write({partition: [(b"key", value, []) for value in values]}))[partition]
            # The marker follows.
            while (end := await log.stable_end(partition)) < last + 2:
                pass
            counted = await waiting.count({partition: 0}, {partition: end}, lambda _, record: record.value == b"ours")
            return counted[partition].records, counted[partition].exact

        monkeypatch.setattr(waiting_module, "_READ_SECONDS", 0)
        assert await after(b"ours", b"another's") == (3, False)
        monkeypatch.setattr(waiting_module, "_READ_SECONDS", 60)
        assert await after(b"ours", b"ours") == (3, True)
        assert await after(*[b"ours"] * 20_000) == (20_004, False)
        writer.close()
