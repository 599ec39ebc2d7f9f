"""Files in a folder and on a real S3 server."""

import io
import os
import random
import socket
import subprocess
from datetime import timedelta

import pytest
from fastapi import UploadFile
from obstore.store import LocalStore
from pydantic import ValidationError

from sagabus import BadInput, Blob, Blobs, Forgotten, Inaccessible, Unreachable
from sagabus.blobs.contents import CHUNK
from sagabus.broker import HOST
from tests.sealed.kit import told
from tests.support.s3 import BUCKET, options_for

LARGE = random.Random(1).randbytes(6 * CHUNK + 1)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a folder"


@pytest.fixture
def local(folder, vault):
    return Blobs(folder, vault=vault)


@pytest.fixture
def remote(s3, namespace, vault):
    return Blobs(f"s3://{BUCKET}/{namespace}", vault=vault, **s3)


@pytest.fixture(params=["local", "remote"])
def blobs(request):
    return request.getfixturevalue(request.param)


either_way = pytest.mark.parametrize("sealing", [{}, {"subject": "c7"}], ids=["clear", "sealed"])


@either_way
def test_a_file_comes_back_at_any_size(blobs, sealing, tmp_path):
    for size in 0, 1, CHUNK - 1, CHUNK, len(LARGE):
        blob = blobs.put(LARGE[:size], **sealing)
        assert blob.size == size
        assert blobs.get(blob) == blobs.download(blob, tmp_path / "copy").read_bytes() == LARGE[:size]


@either_way
async def test_every_form_of_one_file_gives_one_field(local, sealing, tmp_path):
    data, path = LARGE[: CHUNK + 5], tmp_path / "file"
    path.write_bytes(data)
    with path.open("rb") as file, subprocess.Popen(["cat", path], stdout=subprocess.PIPE, bufsize=0) as pipe:
        forms = data, bytearray(data), path, file, file, pipe.stdout
        (blob,) = {await local.put(each, **sealing) for each in forms}
    assert await local.get(blob) == data


def test_what_is_no_file_is_refused(local, tmp_path):
    for given in "invoice.pdf", None, io.StringIO("text"):
        with pytest.raises(BadInput, match="takes bytes, a `Path`"):
            local.put(given)
    (written := io.BytesIO()).write(b"%PDF")
    with pytest.raises(BadInput, match="at byte 4"):
        local.put(written)
    with pytest.raises(BadInput, match="give its `file`"):
        local.put(UploadFile(io.BytesIO()))
    with pytest.raises(FileNotFoundError):
        local.put(tmp_path / "absent")
    with pytest.raises(BadInput, match="A subject"):
        local.put(b"a", subject=None)


@pytest.mark.parametrize("size", [5, len(LARGE)])
def test_a_file_that_changes_during_its_put_is_not_stored(blobs, size):
    class Growing(io.BytesIO):
        def seek(self, *place):
            self.getbuffer()[0] += 1
            return super().seek(*place)

    with pytest.raises(BadInput, match="changed while it was being put"):
        blobs.put(Growing(b"a" * size))
    assert list(blobs._store.copies()) == []


@either_way
@pytest.mark.parametrize(
    "change", [lambda data: data[:-1], lambda data: data[:-1] + bytes([data[-1] ^ 1])], ids=["cut", "flipped"]
)
def test_an_altered_file_is_named_and_nothing_of_it_is_given(local, folder, tmp_path, sealing, change):
    blob, target = local.put(LARGE[: CHUNK + 5], **sealing), tmp_path / "target"
    (stored,) = folder.glob("*/*")
    stored.write_bytes(change(stored.read_bytes()))
    target.write_text("as before")
    for attempt in lambda: local.get(blob), lambda: local.download(blob, target):
        with pytest.raises(Inaccessible, match=r"was (altered|changed)"):
            attempt()
    assert target.read_text() == "as before" and sorted(os.listdir(tmp_path)) == ["a folder", "target"]


def test_a_missing_file_is_named(blobs):
    with pytest.raises(Inaccessible, match="is missing from"):
        blobs.get(Blobs.in_memory().put(b"elsewhere"))


def test_a_sealed_file_is_stored_as_ciphertext_and_can_be_forgotten(local, folder, vault):
    ann, bob = (local.put(b"a passport", subject=each) for each in ("ann", "bob"))
    assert [b"passport" in each.read_bytes() for each in folder.glob("*/*")] == [False, False]
    with pytest.raises(Inaccessible, match="is missing"):
        local.get(ann.model_copy(update={"key_id": None, "size": ann.size + 17}))
    with pytest.raises(Inaccessible, match="needs a vault"):
        Blobs(folder).get(ann)
    vault.forget("ann")
    with pytest.raises(Forgotten):
        local.get(ann)
    assert local.get(bob) == b"a passport"


def test_a_field_reaches_nothing_outside_the_store(local, tmp_path):
    outside = Blobs(tmp_path).put(b"private")
    with pytest.raises(Inaccessible, match="is missing"):
        local.get(outside)
    for field in "sha256", "key_id":
        for path in f"../{outside.sha256}", f"{tmp_path}/{outside.sha256}", f"{outside.sha256}\n", "":
            with pytest.raises(ValidationError):
                Blob(**dict(outside) | {field: path})
            with pytest.raises(BadInput, match="no valid Blob"):
                local.get(outside.model_copy(update={field: path}))


def test_the_ways_to_name_a_folder(local, folder):
    blob = local.put(b"a")
    assert [Blobs(each).get(blob) for each in (str(folder), folder.as_uri(), LocalStore(folder))] == [b"a"] * 3
    for bad in "", None, "ftp://host/path":
        with pytest.raises(BadInput):
            Blobs(bad)


def test_a_store_that_is_down_or_refuses_is_named(s3, remote):
    blob = remote.put(b"a")
    brief = {"retry_config": {"max_retries": 0, "retry_timeout": timedelta(seconds=1)}}
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        for options in options_for(closed.getsockname()[1]), s3 | {"secret_access_key": "hunter2"}:
            blobs = Blobs(f"s3://{BUCKET}/prefix", **options, **brief)
            for method, argument in (blobs.put, b"a"), (blobs.get, blob):
                with pytest.raises(Unreachable, match=f"{BUCKET}.* cannot be used") as error:
                    method(argument)
                assert options["secret_access_key"] not in told(error.value)
