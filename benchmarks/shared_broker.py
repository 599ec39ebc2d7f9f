"""The one broker of a comparison. To start and warm one for each measurement would take longer than measuring."""

import asyncio
import contextlib
import itertools
import subprocess
import tempfile
from collections.abc import Iterator

from benchmarks.rig import OPTIMISING_JVM
from sagabus import Settings
from sagabus.broker import Broker, java_command
from sagabus.log.kafka import KafkaLog
from sagabus.log.kafka.admin import KafkaAdmin

_FLUSH = "log.flush.interval.messages"


class SharedBroker:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._fsync, self._numbers = broker, False, itertools.count(1)

    @contextlib.contextmanager
    def lend(self, fsync: bool) -> Iterator[list[str]]:
        """Yields the option that gives a script a new namespace on it."""
        self._sync(fsync)
        broker, namespace = self._broker, f"bench{next(self._numbers)}"
        yield ["--borrow", broker.address, str(broker.pid), str(broker.directory), namespace]
        # Or Kafka would compact and write out these topics during the next system's turn.
        asyncio.run(self._delete_topics(namespace))

    def _sync(self, fsync: bool) -> None:
        if fsync != self._fsync:
            change = ["--add-config", f"{_FLUSH}=1"] if fsync else ["--delete-config", _FLUSH]
            whom = ["--bootstrap-server", self._broker.address, "--entity-type", "brokers", "--entity-default"]
            command = java_command("org.apache.kafka.tools.ConfigCommand", *whom, "--alter", *change)
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            self._fsync = fsync

    async def _delete_topics(self, namespace: str) -> None:
        settings = Settings(brokers=self._broker.address)
        log, admin = KafkaLog(settings), KafkaAdmin(settings)
        try:
            await admin.delete([name for name in await log.partition_counts() if name.startswith(f"{namespace}.")])
        finally:
            admin.close()
            await log.close()


@contextlib.contextmanager
def shared_broker() -> Iterator[SharedBroker]:
    with tempfile.TemporaryDirectory(prefix="sagabus-") as folder:
        # By default a deleted topic's files stay for a minute, which is long enough for Linux to write them out.
        broker = Broker(folder, properties={"log.segment.delete.delay.ms": 0}, jvm_options=OPTIMISING_JVM)
        broker.start()
        try:
            yield SharedBroker(broker)
        finally:
            broker.kill()  # its data is not needed again
