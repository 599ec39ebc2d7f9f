"""docs/wire.md's test vector, by Node.js with none of our code, and by sagabus."""

import base64
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from sagabus import Blobs, Vault
from tests.contracts import ROOT
from tests.support import require

PAGE = (ROOT / "docs/wire.md").read_text()
VECTOR = json.loads(re.search(r"## Blobs\n.*?```json\n(.*?)```", PAGE, re.DOTALL)[1])
WANTED = {name: VECTOR[name] for name in ("field", "blob")}


def test_another_language_can_follow_the_page():
    command = [require("node"), Path(__file__).with_name("spec.mjs")]
    made = json.loads(subprocess.check_output(command, input=json.dumps(VECTOR).encode()))
    assert made == WANTED | {"master": VECTOR["master"]}


def test_sagabus_follows_the_page(tmp_path):
    vault = Vault(f"sqlite:///{tmp_path}/vault.db", keys=[VECTOR["master_key"]])
    vault.seal("so that there are tables", subject="another")
    with closing(sqlite3.connect(tmp_path / "vault.db")) as db, db:
        row = VECTOR["id"], "c7", VECTOR["master"], base64.b64decode(VECTOR["wrapped"])
        db.execute("INSERT INTO sagabus_vault_keys (id, subject, master, wrapped) VALUES (?, ?, ?, ?)", row)
    field = vault.seal(VECTOR["value"], subject="c7")
    blob = Blobs(tmp_path / "blobs", vault=vault).put(b"a" * VECTOR["blob"]["size"], subject="c7")
    assert {"field": field.model_dump(), "blob": blob.model_dump()} == WANTED
    assert len(list(tmp_path.glob(f"blobs/{blob.sha256}-{blob.key_id}/20??-??-??"))) == 1
