"""`python -m tests.formats.fuzz records|headers|rows SEED COUNT`: give real services a spoiled fixture.

It is a process of its own so that it can be held to a cap on memory and time.
"""

import copy
import itertools
import json
import logging
import re
import resource
import sys
from collections import Counter
from functools import partial
from random import Random

from sagabus import Refused
from sagabus.tracker.barrier import ASK, PASSED
from sagabus.wire import headers as h
from tests.formats import fixture
from tests.formats import services as s

_MEMORY = 1536 * 1024 * 1024
_CHANNELS = "commands", "events", "forwarded", "queries", "repairs"
# From the module itself, so that a new header is fuzzed from its first day.
_HEADERS = [
    *sorted({name for name in vars(h).values() if isinstance(name, str) and name.startswith(("ce_", "sagabus_"))}),
    *(*h.TRACE_CONTEXT, "ce_specversion", "content-type", "", "é"),
]
_NUMBERS = [
    *(b"%d" % each for each in (0, 1, 2, -1, 2**31, 10**13 - 1, 10**13, 2**63 - 1, 2**63, 2**64, -(2**63) - 1, 10**30)),
    *(b"9" * 5000, b"+1", b"1_0", b"1.0", b"0" * 20, "²".encode(), "٣".encode()),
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
    except ValueError, RecursionError:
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


def spoil_header(line, chance, records):
    """One header of a record that is otherwise sound and new, so that it gets as far as the commit."""
    topic, key, headers = line["topic"], line["key"], dict(line["headers"])
    service, channel = topic.split(".")[1:]
    headers[h.ID] = fresh = chance.randbytes(6).hex().encode()
    if channel == "commands" and chance.random() < 0.8:
        key = headers[h.TRANSACTION_ID] = fresh
        headers[h.PROCESS_ID] = fresh if chance.random() < 0.8 else fresh + b"-elsewhere"
    sound = {
        h.REPLY_TO: b"%s 1 %s" % (service.encode(), fresh),
        h.ORIGIN: f"{topic} 1 {chance.randrange(10**6)} {line['time']}".encode(),
        h.UNDOES: fresh + b"-before",
        h.UNDOES_TYPE: b"shop.work",
        h.UNDOES_EVENT: fresh,
        h.NOT_BEFORE: b"%d" % (line["time"] + 86_400_000),
        **dict.fromkeys((h.SENT, h.UNDOES_SENT), b"%d" % line["time"]),
        **dict.fromkeys((h.ATTEMPT, h.DEPTH), b"1"),
        h.EXPIRES: b"9" * 13,
        "traceparent": b"00-%s-%s-01" % (b"1" * 32, b"2" * 16),
    }
    # These decide where a record is stored, and each place has a format of its own.
    headers |= {name: sound[name] for name in (h.REPLY_TO, h.NOT_BEFORE, h.UNDOES) if chance.random() < 0.2}
    name = chance.choice(_HEADERS if chance.random() < 0.5 else list(sound))
    if channel != "forwarded" and (name == h.ORIGIN or chance.random() < 0.1):
        topic, headers[h.ORIGIN] = f"sagabus.{service}.forwarded", sound[h.ORIGIN]
    value, way = headers.get(name) or sound.get(name, b"1"), chance.random()
    words = re.split(b"([ :])", value)
    numbers = [place for place, word in enumerate(words) if word.isdigit()]
    if numbers and way < 0.6:
        words[chance.choice(numbers)] = chance.choice(_NUMBERS)
    elif way < 0.8:
        words[chance.randrange(0, len(words), 2)] = chance.choice(_BYTES) or b""
    spoiled = (
        b"".join(words)
        if way < 0.8
        else spoil_bytes(value, chance, [dict(chance.choice(records)["headers"]).get(name)])
    )
    values = chance.choices(([spoiled], [value, spoiled], [spoiled, value], [value] * 1200), (80, 9, 9, 2))[0]
    headers.pop(name, None)
    return topic, key, line["value"], [*headers.items(), *((name, each) for each in values)]


def barriers(time):
    """No fixture holds one. They claim to come from either partition, and their keys fall on both."""
    for type_name, sender, id in itertools.product((ASK, PASSED), range(fixture.PARTITIONS), "abcd"):
        origin = f"sagabus.story.events {sender} {fixture.PARTITIONS} 0".encode()
        headers = [*h.cloud_event(b"/sagabus/story", id, type_name, id, id), (h.ORIGIN, origin)]
        yield {"topic": "sagabus.story.forwarded", "key": id.encode(), "value": b"{}", "headers": headers, "time": time}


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
        # Nothing else interrupts a partition in a sandbox, so that is a crash which no record could be blamed for.
        if any(sign in str(record.msg) for sign in ("crashed on", "is interrupted", "cannot be served")):
            self.seen.append(self.format(record))


def fuzz_records(spoil, lines, chance, count, crashes):
    by_type = {}
    for line in *lines, *barriers(max(line.get("time", 0) for line in lines)):
        if line.get("topic", "").endswith(_CHANNELS):
            by_type.setdefault((line["topic"], dict(line["headers"])["ce_type"]), []).append(line)
    tally = Counter()
    while tally["inputs"] < count:
        records = [chance.choice(each) for each in by_type.values()]
        # Starts and commands reach the most code, and are few among the types.
        records += 3 * [each for each in records if each["topic"].endswith(".commands")]
        with fixture.load(lines) as box:
            s.world.broken = True  # so that the answers meet open transactions
            box.deploy(*s.EVERYTHING)
            for _ in range(min(250, count - tally["inputs"])):
                record = spoil(chance.choice(records), chance, records)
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
            wrong = [reason for reason in reasons if not reason or "sagabus crashed" in reason]
            assert not wrong, wrong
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
    seconds = 20 + (count // 50 if kind != "rows" else 2 * count)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    logging.getLogger().addHandler(handler := Crashes())
    fuzz = {
        "records": partial(fuzz_records, spoil_record),
        "headers": partial(fuzz_records, spoil_header),
        "rows": fuzz_rows,
    }[kind]
    print(json.dumps(fuzz(fixture.read(fixture.FOLDER / "format-1.jsonl"), Random(seed), count, handler)))
