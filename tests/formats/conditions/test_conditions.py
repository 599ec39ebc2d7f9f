"""Release 0.1.0 left a run in every condition. Mend a failure here in the code, never in the fixture."""

import asyncio
import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from sagabus.testing.records import committed
from tests.formats import fixture
from tests.formats.conditions import plots, verdict
from tests.formats.conditions import services as s
from tests.formats.conditions.generate import generate


@pytest.fixture(scope="module", params=["released", "today"])
def folder(request, tmp_path_factory):
    """Where both fail, the fault is not in the reading of the old format."""
    if request.param == "released":
        return Path(__file__).parent
    generate(folder := tmp_path_factory.mktemp("today"))
    return folder


@pytest.fixture
def shown(folder):
    return json.loads((folder / "shown.json").read_text())


@pytest.fixture
def box(folder, shown):
    s.world.broken, s.world.effects = True, shown["effects"]
    with fixture.load(fixture.read(folder / "log.jsonl")) as box:
        yield box


def test_every_run_is_shown_as_it_was(box, shown):
    box.deploy(*s.deployment("broken"))
    assert box.wait(plots.show_all(box.client)) == plots.shown_today(shown["runs"])


def test_nothing_is_sent_or_done_because_of_the_upgrade(box):
    def activity():
        return len(committed(box.cluster, "commands", "events", "dead")), len(s.world.effects)

    before = activity()
    box.deploy(*s.deployment("broken"))
    box.advance(60)
    assert activity() == before


@pytest.mark.parametrize("crash", [False, True], ids=["at once", "after a crash"])
def test_every_run_ends_as_it_should_with_each_effect_once(box, crash):
    if crash:
        box.deploy(*s.deployment("broken"))
        box.wait(plots.show_all(box.client))
        box.crash()
    box.deploy(*s.deployment("mended"))
    verdict.check_endings(box.wait(plots.end_all(box.client, asyncio.sleep)))
    box.advance(86400)
    verdict.check_effects(s.world.effects)
    assert box.wait(box.client.state("mill", "waiting", s.Done)).steps == ["first", "pivot", "last"]
    assert [letter.key.decode() for letter in box.dead_letters()] == plots.CONFLICTS


def test_the_clients_that_waited_are_told(box, shown):
    waiting = {
        start.text("ce_replyto").split()[2].encode()
        for start in committed(box.cluster, "commands")
        if start.type.endswith(".begin") and start.text("ce_replyto")
        if not shown["runs"].get(start.process_id(), {}).get("ended")
    }
    box.deploy(*s.deployment("mended"))
    box.wait(plots.end_all(box.client, asyncio.sleep))
    told = {reply.key for reply in committed(box.cluster, "replies") if reply.type == "sagabus.outcome"}
    assert len(waiting) > 40
    assert waiting <= told


def test_every_run_expires(box):
    """A child that its parent had forgotten to release would stay for ever."""
    box.deploy(*s.deployment("mended"))
    box.wait(plots.end_all(box.client, asyncio.sleep))
    assert box.wait(box.client.counts("chapter"))["completed"] == 4
    box.advance(8 * 86400)
    assert {saga: box.wait(box.client.page(saga)).runs for saga in plots.SAGAS} == {saga: [] for saga in plots.SAGAS}


def sent_after_the_upgrade(box):
    upgrade = 1000 * (box.EPOCH + box.now)
    box.deploy(*s.deployment("mended"))
    box.wait(plots.end_all(box.client, asyncio.sleep))
    lines = Counter()
    for each in committed(box.cluster, "commands", "events"):
        sender = each.text("ce_source").removeprefix("/sagabus/")
        if sender in plots.SAGAS and each.timestamp >= upgrade:
            words = [each.process_id(), each.type, each.text("ce_transactionid"), f"key={each.key.decode()}"]
            words += [f"{name}={each.text(name)}" for name in ("ce_attempt", "ce_undoes", "tenant") if each.text(name)]
            if 0 < (sent := each.number("ce_sent")) < upgrade:
                words.append(f"ce_sent={sent}")
            # Hashes and the numbers of a wide fan-out's items would only make the file longer.
            line = re.sub(r"saga:\w+:[0-9a-f]{24}:|\b[0-9a-f]{24}\S*", "", " ".join(words))
            lines[re.sub(r"items:\d+", "items:N", line)] += 1
    return "".join(f"{line} (x{count})\n" for line, count in sorted(lines.items()))


@pytest.mark.parametrize("folder", ["released"], indirect=True)
def test_what_is_sent_after_the_upgrade(box, folder):
    """A lost key, header or attempt number may change no ending here, and yet would for a real participant."""
    sent, path = sent_after_the_upgrade(box), folder / "afterwards.txt"
    if os.environ.get("REWRITE_TRANSCRIPTS"):
        path.write_text(sent)
    assert sent == path.read_text()


@pytest.mark.parametrize("folder", ["released"], indirect=True)
def test_local_steps_end_though_the_topics_of_their_old_participant_are_deleted(box):
    for name in [name for name in box.cluster.topics if ".tale-local." in name]:
        del box.cluster.topics[name]
    box.deploy(*s.deployment("mended"))
    verdict.check_endings(box.wait(plots.end_all(box.client, asyncio.sleep)))
    verdict.check_effects(s.world.effects)
    assert not [name for name in box.cluster.topics if "-local" in name]
