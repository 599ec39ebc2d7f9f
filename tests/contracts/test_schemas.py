"""`sagabus schemas`, and what the official tools make of its files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from sagabus.wire.codec import encode
from tests.contracts import ROOT, awkward
from tests.support import require

PARSER = "3.6.6"
PARSE = """
const { Parser } = require("@asyncapi/parser");
const text = require("fs").readFileSync(0, "utf8");
new Parser().parse(text).then(({ document, diagnostics }) => console.log(JSON.stringify({
    problems: diagnostics.filter(each => each.severity < 2).map(each => `${each.path.join("/")}: ${each.message}`),
    operations: document && Object.fromEntries(
        document.operations().all().map(each => [each.id(), each.messages().all().map(message => message.name())])),
})));
"""
ORDERS = """
from sagabus import Command, Event
class Placed(Event, type="orders.placed"): ...
class Place(Command, type="orders.place"):
    sku: str
"""


def schemas(cwd, *arguments, **environment):
    command = [sys.executable, "-B", "-m", "sagabus", "schemas", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env={**os.environ, **environment}, capture_output=True, text=True)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*.json")}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    out = tmp_path_factory.mktemp("awkward")
    done = schemas(ROOT, awkward.__name__, "--out", out, PYTHONHASHSEED="1")
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="module")
def parse():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"sagabus/asyncapi-parser-{PARSER}"
    if not (installed := folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
        subprocess.run([require("npm"), "install", *options, f"@asyncapi/parser@{PARSER}"], check=True)
        installed.touch()

    def parse(text):
        return json.loads(subprocess.check_output([require("node"), "-e", PARSE], cwd=folder, input=text.encode()))

    return parse


def test_the_shops_files_are_current(tmp_path):
    assert schemas(ROOT, "schemas", "consumers", "--out", tmp_path).returncode == 0
    assert contents(tmp_path) == contents(ROOT / "schemas"), "Run `sagabus schemas schemas consumers`."


def test_the_files_depend_on_the_code_alone(generated, tmp_path):
    schemas(ROOT, awkward.__name__, "--out", tmp_path, PYTHONHASHSEED="2", SAGABUS_NAMESPACE="other")
    assert contents(tmp_path) == contents(generated)


def test_a_schema_takes_what_is_written_and_refuses_what_would_not_be_read(generated):
    for file in [*generated.glob("json/*"), *ROOT.glob("schemas/json/*")]:
        Draft7Validator.check_schema(json.loads(file.read_text()))
    validator = Draft7Validator(json.loads((generated / "json/awkward.everything.json").read_text()))
    written = json.loads(encode(awkward.SAMPLE))
    validator.validate(written)
    validator.validate(written | {"unknown": 1, "price": 0.1})
    for wrong in {"pair": ["a", 1]}, {"pet": {"kind": "eel"}}, {"folder": {"children": [1]}}, {"written": "a"}:
        assert not validator.is_valid(written | wrong)


def test_the_asyncapi_parser_accepts_the_shop(parse):
    parsed = parse((ROOT / "schemas/asyncapi.json").read_text())
    assert parsed["problems"] == []
    operations = parsed["operations"]
    assert operations["checkout.receive.checkout.commands"] == ["checkout.place"]
    assert operations["checkout.send.payments.commands"] == ["payments.charge", "payments.refund"]
    assert operations["payments.receive.shipping.events"] == ["shipping.parcel-received"]
    assert {"payments.charged", "payments.declined", "sagabus.error"} < {*operations["payments.send.payments.events"]}


def test_the_asyncapi_parser_accepts_awkward_messages_and_not_everything(parse, generated):
    text = (generated / "asyncapi.json").read_text()
    parsed = parse(text)
    assert parsed["problems"] == []
    assert "awkward.größe" in parsed["operations"]["chores.receive.awkward.events"]
    assert parse(text.replace('"type": "integer"', '"type": "whole"'))["problems"]


def test_check_passes_a_safe_change_and_fails_a_breaking_one(tmp_path):
    module, out = tmp_path / "orders.py", tmp_path / "schemas"
    module.write_text(ORDERS)
    first = schemas(tmp_path, "orders", "--check")
    assert (first.returncode, "no schemas to check against" in first.stderr) == (2, True)
    assert schemas(tmp_path, "orders").returncode == 0
    (out / "json/mine.json").write_text("{}")
    before = contents(out)

    module.write_text(ORDERS + "    note: str = ''\n")
    safe = schemas(tmp_path, "orders", "--check")
    assert (safe.returncode, "Out of date: 2 files" in safe.stdout) == (0, True)

    module.write_text(ORDERS.replace("class Placed", "# ") + "    note: str\n")
    broken = schemas(tmp_path, "orders", "--check")
    assert broken.returncode == 1
    assert broken.stderr.splitlines()[:2] == [
        'orders.place: field "note" is newly required, and older writers may leave it out. Give it a default.',
        "orders.placed: the type was removed, and older processes still use it. "
        "Keep it until no topic or run holds one.",
    ]
    assert contents(out) == before

    assert schemas(tmp_path, "orders").stderr.count("Accepted a breaking change") == 2
    assert sorted(contents(out)) == ["asyncapi.json", "json/mine.json", "json/orders.place.json"]
    assert schemas(tmp_path, "orders", "--check").stdout == "No breaking change in 1 message.\n"


@pytest.mark.parametrize(
    ("source", "files", "said"),
    [
        ("", {}, "There is no message in orders"),
        (ORDERS + 'class Bad(Event, type="bad"): ...', {}, "type 'bad' is malformed"),
        (ORDERS + 'class Twin(Command, type="orders.place"): ...', {}, "orders.Place and orders.Twin have one type"),
        (ORDERS + "    then: __import__('typing').Callable", {}, "Place has no JSON Schema"),
        (ORDERS, {"schemas/json/orders.place.json": "<<<<<<< HEAD"}, "orders.place.json is damaged"),
        (ORDERS, {"schemas": ""}, "Give another folder"),
    ],
    ids=["no message", "a bad type", "two classes", "no schema", "a merge conflict", "a file for a folder"],
)
def test_a_mistake_is_explained(tmp_path, source, files, said):
    for name, text in {"orders.py": source, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = schemas(tmp_path, "orders")
    assert done.returncode and said in done.stderr and "Traceback" not in done.stderr
