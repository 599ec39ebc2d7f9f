"""docs/wire.md names every header, built-in message and topic, with the values that the code has."""

import re

from sagabus.log.topics import CONFIGS
from sagabus.wire import builtin, claims, headers, requests, schedules
from sagabus.wire.messages import is_message, spec_of
from tests.contracts import ROOT

PAGE = (ROOT / "docs/wire.md").read_text()


def rows(section):
    text = PAGE.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def test_headers():
    written = {name for name, _ in headers.cloud_event(b"", "", "", "", "")}
    named = {value for value in vars(headers).values() if isinstance(value, str) and re.match("ce_|sagabus_", value)}
    documented = {name for row in rows("Headers") for name in re.findall("`(.+?)`", row[0])}
    assert documented == {*written, *named, *headers.TRACE_CONTEXT}


def test_built_in_messages():
    types = {
        spec_of(cls).type
        for module in (builtin, claims, requests, schedules)
        for cls in vars(module).values()
        if is_message(cls)
    }
    assert set(re.findall(r"`(sagabus\.[a-z-]+)`", PAGE)) == types


def test_topics():
    def described(config):
        hours = int(config.get("retention.ms", -1)) // 3_600_000
        kept = "ever" if hours < 0 else f"{hours // 24} days" if hours >= 24 else f"{hours} hour"
        return [config["cleanup.policy"], f"{int(config['max.message.bytes']) >> 20} MiB", kept]

    assert {row[0].strip("`"): row[3:] for row in rows("Topics")} == {c: described(CONFIGS[c]) for c in CONFIGS}
