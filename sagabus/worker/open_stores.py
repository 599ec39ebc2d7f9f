"""The state stores that a service has open. One is closed only after an error or at the end, since that takes long."""

import contextlib

from sagabus.errors import SagabusError
from sagabus.log.topics import Topics
from sagabus.worker.state_store import StateStore
from sagabus.worker.store import StoreFailed, Stores

# Of committed rows that wait in memory, over all the partitions of a service.
_WAITING_BYTES = 24 * 1024 * 1024


class OpenStores:
    def __init__(self, stores: Stores, topics: Topics, service: str) -> None:
        self._stores, self._topics, self._service = stores, topics, service
        self._open: dict[int, StateStore] = {}

    def kept(self) -> set[int]:
        """The partitions that have a store, open or not."""
        return self._stores.kept(self._service)

    def get(self, partition: int) -> StateStore:
        if partition not in self._open:
            with contextlib.ExitStack() as stack:
                opened = stack.enter_context(contextlib.closing(self._stores.open(self._service, partition)))
                store = StateStore(opened, _WAITING_BYTES // self._topics.partitions)
                if store.counts and not store.lineage:
                    raise StoreFailed("Its state store was left unfinished, so nothing shows which topic it is of.")
                self._open[partition] = store
                stack.pop_all()
        return self._open[partition]

    def set_aside(self, partition: int) -> None:
        """Its partition has left this process, so it gives its memory back."""
        try:
            if store := self._open.get(partition):
                store.begin_saving()
        except SagabusError as error:
            self.close(partition, error)

    def close(self, partition: int, error: BaseException | None = None) -> None:
        """After any error, since the store may have counted rows that did not commit."""
        if store := self._open.pop(partition, None):
            store.close()
        if isinstance(error, StoreFailed):
            self._stores.destroy(self._service, partition)

    def close_all(self) -> None:
        for partition in list(self._open):
            self.close(partition)
