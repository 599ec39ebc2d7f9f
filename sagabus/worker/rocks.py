"""Stores on RocksDB: a folder for each partition, and one memory budget for all of them."""

import contextlib
import fcntl
import itertools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Final

import rocksdict

from sagabus.errors import Refused
from sagabus.worker.files import is_out_of_files, out_of_files, raise_open_file_limit
from sagabus.worker.store import Change, StoreFailed

_MIB: Final = 1024 * 1024
_CACHE_BYTES: Final = 8 * _MIB
_WRITE_BUFFER_BYTES: Final = 24 * _MIB
# For each partition. By default RocksDB keeps every table file open; past this it opens them again as they are read.
_OPEN_FILES: Final = 32


class RocksStore:
    # rocksdict raises plain `Exception`, so nothing narrower can be caught.

    def __init__(self, folder: Path, options: rocksdict.Options) -> None:
        self._folder = folder
        # The state topic is the write-ahead log: after a crash it is replayed from the last flushed offset.
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign,assignment]
        # Keys that follow one another, as timers do, are then placed without a search from the top.
        self._unlogged.memtable_insert_hint_per_batch = True
        try:
            self._db = rocksdict.Rdict(str(folder), options, column_families={"default": options})
        except Exception as error:
            raise self._failed(error) from None

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:
            raise self._failed(error) from None

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            return self._db.get(keys)  # type: ignore[return-value,arg-type]
        except Exception as error:
            raise self._failed(error) from None

    def scan(self, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end)
        try:
            cursor = self._db.iter(options)
            cursor.seek(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()  # a damaged block ends the iteration without a word
        except Exception as error:
            raise self._failed(error) from None

    def write(self, changes: Iterable[Change]) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        try:
            self._db.write(batch, self._unlogged)
        except Exception as error:
            raise self._failed(error) from None

    def begin_saving(self) -> None:
        try:
            self._db.flush(wait=False)
        except Exception as error:
            raise self._failed(error) from None

    def is_saved(self) -> bool:
        try:
            if self._db.property_int_value("rocksdb.background-errors"):
                self._db.flush()  # for the error itself
            return not self._db.property_int_value("rocksdb.num-immutable-mem-table")
        except Exception as error:
            raise self._failed(error) from None

    def close(self) -> None:
        # What cannot be flushed is replayed at the next start.
        with contextlib.suppress(Exception):
            self._db.close()

    def _failed(self, error: Exception) -> StoreFailed | Refused:
        if is_out_of_files(error):
            return out_of_files(f"The state store in {self._folder}")  # the state store is sound, and must be kept
        return StoreFailed(f"The state store in {self._folder} failed: {error}. Check that its disk has room.")


class RocksStores:
    def __init__(self, folder: Path) -> None:
        raise_open_file_limit()
        self._folder = folder
        self._slots: dict[str, tuple[Path, IO[bytes]]] = {}
        self._cache = rocksdict.Cache(_CACHE_BYTES)
        self._buffers = rocksdict.WriteBufferManager(_WRITE_BUFFER_BYTES, False)

    def open(self, service: str, partition: int) -> RocksStore:
        return RocksStore(self._slot(service) / str(partition), self._options())

    def kept(self, service: str) -> set[int]:
        return {int(folder.name) for folder in self._slot(service).glob("*/") if folder.name.isdecimal()}

    def destroy(self, service: str, partition: int) -> None:
        shutil.rmtree(self._slot(service) / str(partition), ignore_errors=True)

    def close(self) -> None:
        for _, lock in self._slots.values():
            lock.close()
        self._slots.clear()

    def _slot(self, service: str) -> Path:
        """The first of the service's folders that no other process holds, so processes can share a state folder."""
        for number in itertools.count():
            if service in self._slots:
                break
            slot = self._folder / service / f"slot-{number}"
            try:
                slot.mkdir(parents=True, exist_ok=True, mode=0o700)
                lock = (slot / "lock").open("wb")
            except OSError as error:
                if is_out_of_files(error):
                    raise out_of_files(f"State folder {slot}") from None
                raise Refused(f"State folder {slot} cannot be used: {error.strerror}. Set SAGABUS_STATE_DIR.") from None
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._slots[service] = slot, lock
            except BlockingIOError:
                lock.close()
        return self._slots[service][0]

    def _options(self) -> rocksdict.Options:
        blocks = rocksdict.BlockBasedOptions()
        blocks.set_block_cache(self._cache)
        blocks.set_block_size(16 * 1024)
        # Most lookups are for a run or an answer that is not there yet.
        blocks.set_bloom_filter(10, False)
        # Indexes and filters live in the cache, in pieces, so that memory does not grow with the table.
        blocks.set_cache_index_and_filter_blocks(True)
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
        blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
        blocks.set_partition_filters(True)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(blocks)
        options.set_write_buffer_manager(self._buffers)
        options.set_max_open_files(_OPEN_FILES)
        options.set_write_buffer_size(16 * _MIB)
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_memtable_whole_key_filtering(True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        # Its own records grow with every flush, and by default the manifest is kept until it is a gibibyte.
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(_MIB // 16)
        options.set_max_manifest_file_size(_MIB // 16)
        return options
