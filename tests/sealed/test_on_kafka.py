"""Real processes on real Kafka: where a sealed address ends up, and how a large file travels."""

import contextlib
import filecmp
import json
import os
import re
from pathlib import Path

import pytest
import rocksdict
from aiokafka.record.memory_records import MemoryRecords

from sagabus import Blobs, BlockingClient, Forgotten, Settings, Vault
from tests.cli.terminal import call
from tests.sealed.kit import HOME, STREET, age, new_key, tampered
from tests.sealed.orders import Copy, Order, Shipped
from tests.support import until
from tests.support.processes import PATIENCE, Processes
from tests.support.s3 import BUCKET

TRACKER, DEPOT = "tests.sealed.orders", "tests.sealed.depot"
CONTROL = "ring twice at Quagga Lodge"
ANN, BOB = "ann@example.com", "bob@example.com"
MB = 1_000_000


@pytest.fixture
def settings(broker, namespace):
    return Settings(brokers=broker.address, namespace=namespace, partitions=1)


@pytest.fixture
def processes(tmp_path, settings):
    with Processes(tmp_path, settings) as processes:
        yield processes


@pytest.fixture
def bus(settings):
    with BlockingClient(settings) as bus:
        yield bus


def files_in(folder, namespace=""):
    """Without Kafka's indexes, which are numbers in megabytes of zeros, and the topics of other tests."""
    for path in folder.rglob("*"):
        is_anothers = path.parent.name.startswith("test-") and not path.parent.name.startswith(namespace)
        if not is_anothers and path.suffix not in (".index", ".timeindex"):
            with contextlib.suppress(IsADirectoryError, FileNotFoundError):  # Kafka renames its checkpoints
                yield path.read_bytes()


def records_in(folder):
    """Decompressed, and those of aborted transactions too."""
    for segment in folder.glob("*.log"):
        stored = MemoryRecords(segment.read_bytes())
        while stored.has_next():
            for record in stored.next_batch():
                yield from (record.key or b"", record.value or b"", *(value or b"" for _, value in record.headers))


def rows_in(folder):
    for marker in folder.rglob("CURRENT"):
        options = rocksdict.Options(raw_mode=True)
        with rocksdict.Rdict(str(marker.parent), options, access_type=rocksdict.AccessType.read_only()) as store:
            yield from (key + value for key, value in store.items())


def places_with(texts, broker, namespace, processes):
    places = {
        "the broker's files": files_in(broker.folder, namespace),
        **{
            each.name.removeprefix(f"{namespace}."): records_in(each)
            for each in broker.folder.glob(f"data/{namespace}.*")
        },
        **{f"rows {number}": rows_in(each.state_dir) for number, each in enumerate(processes.all)},
        **{f"files {number}": files_in(each.state_dir) for number, each in enumerate(processes.all)},
        **{f"log {number}": [each.output.encode()] for number, each in enumerate(processes.all)},
    }
    found = {text: set() for text in texts}
    for place, contents in places.items():
        for content in contents:
            for text in texts:
                found[text] |= {place} if text.encode() in content else set()
    return found


def test_a_sealed_address_is_nowhere_and_can_be_forgotten_across_a_rotation(
    broker, namespace, processes, bus, postgres
):
    if broker.folder is None:
        pytest.skip("it reads the broker's files")
    old, new, at = new_key(), new_key(), {"SAGABUS_VAULT_URL": postgres.new_database().replace(":", "+psycopg:", 1)}
    vault = Vault(at["SAGABUS_VAULT_URL"], keys=[old])
    sealed = {subject: vault.seal(HOME, subject=subject) for subject in (ANN, BOB, "c3")}

    def ends(subject):
        outcome = bus.start(Order(to=sealed[subject], note=CONTROL)).result(PATIENCE)
        return outcome.cause.message.partition(":")[0] if outcome.cause else outcome.status

    processes.start(TRACKER)
    depot = processes.start(DEPOT, SAGABUS_VAULT_KEYS=old, **at)
    processes.wait_ready()
    assert ends(ANN) == "completed"
    call("forget", ANN, "--yes", **at).ok()
    assert [ends(each) for each in sealed] == ["Forgotten", "completed", "completed"]

    call("rewrap", SAGABUS_VAULT_KEYS=f"{new},{old}", **at).ok()
    held = bus.start(Order(to=sealed[BOB], note=CONTROL))
    until(lambda: "needs master key" in held.status().stuck, PATIENCE)
    depot.stop()
    processes.start(DEPOT, SAGABUS_VAULT_KEYS=new, **at).wait_ready()
    held.retry()
    assert held.result(PATIENCE).status == "completed"
    call("forget", BOB, "--yes", **at).ok()
    assert [ends(each) for each in sealed] == ["Forgotten", "Forgotten", "completed"]

    vault = Vault(at["SAGABUS_VAULT_URL"], keys=[new])
    answer = next(each.payload for each in held.status().timeline if each.kind == "succeeded").read(Shipped)
    assert vault.open(answer.to).street == f"{STREET}!"
    with pytest.raises(Forgotten):
        vault.open(sealed[BOB])
    changed = bus.start(Order(to=tampered(sealed["c3"]), note=CONTROL))
    until(lambda: "was changed" in changed.status().stuck, PATIENCE)

    assert [each.stop() for each in processes.all] == [0] * 3
    found = places_with([CONTROL, "Zanzibar", ANN, BOB, old, new], broker, namespace, processes)
    topics = {
        f"{name}-0" for name in ("order.commands", "order.state", "depot.commands", "depot.events", "depot.state")
    }
    assert found.pop(CONTROL) >= {*topics, "the broker's files", "rows 0", "rows 1", "rows 2", "log 1", "log 2"}
    assert found == {text: set() for text in found}


def peak_memory(process):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


def test_a_large_file_goes_from_step_to_step_beside_the_tracker(processes, bus, settings, s3, tmp_path):
    at = {"SAGABUS_VAULT_URL": f"sqlite:///{tmp_path}/vault.db", "SAGABUS_VAULT_KEYS": new_key()}
    tracker, depot = processes.start(TRACKER), processes.start(DEPOT, S3=json.dumps(s3), **at)
    processes.wait_ready()
    folder, file = tmp_path / "blobs", tmp_path / "file"

    def copy_by_each_store(size):
        file.write_bytes(os.urandom(size))
        for store, subject in (str(folder), None), (f"s3://{BUCKET}/{settings.namespace}", "c7"):
            assert bus.start(Copy(store=store, path=str(file), subject=subject)).result(PATIENCE).status == "completed"
            assert filecmp.cmp(file, f"{file}.copy", shallow=False)
            os.remove(f"{file}.copy")
        return peak_memory(tracker), peak_memory(depot)

    before, after = copy_by_each_store(1), copy_by_each_store(100 * MB)
    print(f"Peak memory of the tracker and the participant: {before}, and then {after}")
    assert after[0] - before[0] < 3 * MB
    assert after[1] - before[1] < 75 * MB

    Blobs(folder).put(b"never sent")
    age(folder)
    swept = call("sweep", folder, "--yes", "--json", "--brokers", settings.brokers, "--namespace", settings.namespace)
    assert swept.json == {"deleted": 1, "bytes": len(b"never sent"), "kept": 2}
