"""Which files a sweep keeps, in the sandbox."""

import pytest
from pydantic import BaseModel

from sagabus import Blob, Blobs, Command, Context, Inaccessible, Participant, Refused, Saga
from sagabus.blobs import references
from sagabus.log.topics import channel_of
from tests.cli.terminal import call
from tests.sealed.kit import age

DAY = 86400


class Print(Command, type="press.print"):
    file: Blob
    jams: bool = False


class Keep(Command, type="archive.keep"):
    file: Blob


class Shelf(BaseModel):
    file: Blob | None = None


def jam(start: Print) -> None:
    if start.jams:
        raise Inaccessible("for good")


press = Saga("press", version="1.0.0", start=Print, retention=600)
press.local(jam, read_only=True)
archive = Participant("archive", state=Shelf, retention=60)


@archive.handle
async def keep(command: Keep, ctx: Context) -> None:
    ctx.state.file = command.file


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path)


def expire_messages(box):
    """As Kafka does after 7 days. It need not have compacted the tables by then."""
    for (topic, _), partition in box.cluster.partitions.items():
        if channel_of(topic) not in ("state", "dead", "meta"):
            partition.start, partition.records = partition.end, []


def left(blobs, files):
    stored = {copy.sha256 for copy in blobs._store.copies()}
    return {name for name, blob in files.items() if blob.sha256 in stored}


def test_a_file_is_kept_while_anything_can_need_it(sandbox, blobs, tmp_path):
    box = sandbox(press, archive, partitions=2)
    names = "ended", "stuck", "delayed", "scheduled", "state", "replaced", "dead", "unsent", "again"
    files = {name: blobs.put(name.encode()) for name in names}
    age(tmp_path)
    blobs.put(b"again")
    (tmp_path / "notes.txt").write_text("no blob")

    box.start(Print(file=files["ended"]))
    box.start(Print(file=files["stuck"], jams=True))
    box.start(Print(file=files["delayed"]), delay=300 * DAY)
    box.wait(box.client.schedule("yearly", Print(file=files["scheduled"]), cron="0 0 1 1 *"))
    for name in "replaced", "state":
        box.wait(box.client.call(Keep(file=files[name]), "one key"))
    box.write("sagabus.archive.commands", "a", files["dead"].model_dump_json(), {})

    assert box.wait(blobs.sweep(box.client, dry_run=True)) == (2, len("unsentagain"), 7)
    assert left(blobs, files) == set(names)
    box.wait(blobs.sweep(box.client))
    assert left(blobs, files) == set(names) - {"unsent"}

    box.advance(1500)
    expire_messages(box)
    box.wait(blobs.sweep(box.client))
    assert left(blobs, files) == set(names) - {"unsent", "ended", "replaced"}
    assert blobs.get(files["again"]) == b"again" and len(list(tmp_path.iterdir())) == 6 + 1


def test_a_file_that_is_put_again_during_a_sweep_survives_it(sandbox, blobs, tmp_path, monkeypatch):
    async def and_put(*arguments, real=references.referred_to):
        needed = await real(*arguments)
        await blobs.put(b"a")
        return needed

    box, blob = sandbox(press), blobs.put(b"a")
    age(tmp_path)
    monkeypatch.setattr(references, "referred_to", and_put)
    assert box.wait(blobs.sweep(box.client, older_than=0)).deleted == 1
    assert blobs.get(blob) == b"a"


def test_a_namespace_that_cannot_be_seen_whole_sweeps_nothing(sandbox, blobs, tmp_path):
    box, blob = sandbox(), blobs.put(b"a")
    age(tmp_path)
    with pytest.raises(Refused, match="No service has run"):
        box.wait(blobs.sweep(box.client))
    box.deploy(press)
    box.deploy()
    del box.cluster.topics["sagabus.press.state"]
    with pytest.raises(Refused, match="cannot be seen"):
        box.wait(blobs.sweep(box.client))
    assert blobs.get(blob) == b"a"


def test_the_command_refuses_a_mistyped_folder_and_too_short_an_age(tmp_path):
    call("sweep", tmp_path / "blbos", "--dry-run").fails(3, "no folder")
    call("sweep", tmp_path, "--dry-run", "--older-than", "1h").fails(2, "1d or more")
    assert list(tmp_path.iterdir()) == []
