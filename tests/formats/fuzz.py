"""`python -m tests.formats.fuzz records|rows SEED COUNT`: spoil what a fixture holds, and give it to real services.

It is a process of its own so that it can be held to a cap on memory and time.
"""

import copy
import json
import logging
import resource
import sys
from collections import Counter
from random import Random

from sagabus import Refused
from tests.formats import fixture
from tests.formats import services as s

_MEMORY = 1536 * 1024 * 1024
_CHANNELS = "commands", "events", "forwarded", "queries", "repairs"
_HEADERS = [
    *(f"ce_{name}" for name in ("id", "source", "type", "processid", "transactionid", "attempt", "sent", "expires")),
    *(f"ce_{name}" for name in ("notbefore", "depth", "replyto", "undoes", "originaltype", "original", "outcome")),
    *("ce_child", "ce_stream", "sagabus_origin", "traceparent", "content-type", "", "é"),
]
_BYTES = [
    *(None, b"", b" ", b"\0", b"\xff\xfe", b"\xed\xa0\x80", b"0", b"-1", b"1e9", b"9" * 13, b"9" * 5000, "٣".encode()),
    *(b"null", b"[]", b"{}", b"NaN", b'"\\ud800"', b"[" * 50_000, b'{"a":' * 5000, b"x" * 600_000, b"a\nb"),
    *(b"saga:", b"saga:story:", b"saga:story:a:b:c:d", b"story 0 k", b"story 99999999999 k", b"shop 1 \x00"),
    *(b"sagabus.story.commands 0 0 0", b"sagabus.shop.events 9 -1 -5", b"x 0 0 " + b"9" * 30, b".events 0 0 0"),
]
_VALUES = [None, True, 0, -1, 10**6, 2**63, 10**400, 1.5, float("inf"), "", "\0", "\ud800", "x" * 5000, [], {}, [[]]]


def spoil_bytes(data, chance, others):
    data, way = data or b"", chance.randrange(6)
    at = chance.randint(0, len(data))
    if way < 2:
        return chance.choice(_BYTES if way else others)
    if way == 2:
        return data[:at]
    if way == 3:
        return data[:at] + chance.randbytes(chance.randint(1, 3)) + data[at + chance.randint(0, 2) :]
    try:
        return json.dumps(spoil_value(json.loads(data), chance)).encode()
    except (ValueError, RecursionError):
        return data[:at] + chance.choice((b"0", b"9", b":", b" ", b"u")) + data[at + 1 :]


def spoil_value(value, chance):
    if not value or not isinstance(value, dict | list) or chance.random() < 0.15:
        return copy.deepcopy(chance.choice(_VALUES))
    place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.2:
        del value[place]
    else:
        value[place] = spoil_value(value[place], chance)
    return value


def spoil_record(line, chance, records):
    topic, key, value, headers = line["topic"], line["key"], line["value"], dict(line["headers"])
    if chance.random() < 0.5:  # or most would be dropped as duplicates
        headers["ce_id"] = chance.randbytes(4).hex().encode()
    for _ in range(chance.randint(1, 3)):
        other, way = chance.choice(records), chance.randrange(8)
        if way == 0:
            key = spoil_bytes(key, chance, [other["key"]])
        elif way == 1:
            headers.setdefault("sagabus_origin", f"{topic} 0 1 2".encode())
            topic = chance.choice((other["topic"], f"{topic.rpartition('.')[0]}.forwarded"))
        elif way < 4:
            value = spoil_bytes(value, chance, [other["value"]])
        else:
            name = chance.choice(_HEADERS)
            headers[name] = spoil_bytes(headers.get(name), chance, [dict(other["headers"]).get(name)])
    return topic, key, value, list(headers.items())


def goes_on(box):
    for name in "a", "b", "c", "d":  # they fall on both partitions
        run = box.start(s.Begin(plot="parent", items=1), f"afterwards-{name}")
        box.signal(run, s.Approved())
        assert box.result(run, within=60).status == "completed"


class Crashes(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        if "crashed on" in record.getMessage() and record.exc_info:
            self.seen.append(self.format(record))


def fuzz_records(lines, chance, count, crashes):
    by_type = {}
    for line in lines:
        if line.get("topic", "").endswith(_CHANNELS):
            by_type.setdefault((line["topic"], dict(line["headers"])["ce_type"]), []).append(line)
    tally = Counter()
    while tally["inputs"] < count:
        records = [chance.choice(each) for each in by_type.values()]
        with fixture.load(lines) as box:
            s.world.broken = True  # so that the answers meet open transactions
            box.deploy(*s.EVERYTHING)
            for _ in range(min(250, count - tally["inputs"])):
                record = spoil_record(chance.choice(records), chance, records)
                if len(record[2] or b"") + sum(len(each or b"") for _, each in record[3]) < 1_300_000:
                    box.write(*record)
                    tally["inputs"] += 1
                    assert not crashes.seen, f"{str(record)[:1500]}\n{crashes.seen[0]}"
            s.world.broken = False
            box.crash()
            box.advance(2 * 86400)
            assert not crashes.seen, crashes.seen[0]
            goes_on(box)
            reasons = [letter.text("sagabus_reason") for letter in box.dead_letters()]
            assert all(reason and "sagabus crashed" not in reason for reason in reasons)
            tally["dead letters"] += len(reasons) - 1
    return tally


def fuzz_rows(lines, chance, count, crashes):
    """Only a foreign writer can spoil a row. The service must refuse to start, or go on with all its other rows."""
    by_kind = {}
    for place, line in enumerate(lines):
        if line.get("topic", "").endswith((".state", ".meta")):
            by_kind.setdefault(line["key"][:1] if line["topic"].endswith("e") else line["key"], []).append(place)
    tally = Counter()
    for _ in range(count):
        place = chance.choice(chance.choice(list(by_kind.values())))
        value = lines[place]["value"]
        head = 21 if value.startswith(b"[") and chance.random() < 0.7 else 0
        spoiled = spoil_bytes(value[head : -1 if head else None], chance, [value])
        line = lines[place] | {"value": value[:head] + (spoiled or b"") + b"]" if head else spoiled}
        tally["inputs"] += 1
        with fixture.load([*lines[:place], line, *lines[place + 1 :]]) as box:
            try:
                box.deploy(*s.EVERYTHING)
                box.advance(4000)
                goes_on(box)
            except Refused:
                tally["refused"] += 1
            except Exception as error:
                error.add_note(f"The spoiled row: {str(line)[:1500]}")
                raise
    return tally


if __name__ == "__main__":
    kind, seed, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    seconds = 20 + (count // 50 if kind == "records" else 2 * count)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    logging.getLogger().addHandler(handler := Crashes())
    fuzz = {"records": fuzz_records, "rows": fuzz_rows}[kind]
    print(json.dumps(fuzz(fixture.read(fixture.FOLDER / "format-1.jsonl"), Random(seed), count, handler)))
