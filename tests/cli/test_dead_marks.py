"""Working through dead letters on real Kafka."""

import asyncio
import json

from sagabus import Client
from sagabus.client import dead
from sagabus.repartition import repartition
from sagabus.wire.marks import Signature
from tests.cli.conftest import Desk
from tests.support import kcat, until
from tests.support.processes import Processes


def listed(desk, *options):
    return desk("dead", "list", "clerk", "--json", *options).ok().lines


def note(desk, text):
    """It is a dead letter until the file mended-TEXT exists."""
    desk("send", "clerk.noted", json.dumps({"text": text}), "--event", "--id", text).ok()


def test_only_open_letters_are_listed_and_replayed(fuzzed):
    desk = fuzzed
    for text in "kept-1", "kept-2", "dropped":
        note(desk, text)
    until(lambda: len(listed(desk)) == 3)
    desk("dead", "dismiss", "clerk", "--search", " DROPPED\n", "--why", "a test", "--who", "bob", "--yes").ok()
    table = desk("dead", "list", "clerk").ok().out
    assert "dropped" not in table and "2 open, 1 dismissed" in table
    (dropped,) = listed(desk, "--state", "dismissed")
    assert "dismiss by bob: a test" in desk("dead", "show", "clerk", dropped["id"]).ok().out

    first = desk("dead", "list", "clerk", "--json", "--limit", 2)
    assert first.lines + listed(desk, "--after", first.err.split()[-1]) == listed(desk)

    (desk.folder / "mended-kept-1").touch(), (desk.folder / "mended-dropped").touch()
    assert len(desk("dead", "replay", "clerk", "--all", "--yes", "--json").json["replayed"]) == 2
    states = [("dropped", "dismissed"), ("kept-1", "taken"), ("kept-2", "failed"), ("kept-2", "open")]
    until(lambda: sorted((each["process_id"], each["state"]) for each in listed(desk)) == states)
    assert [effect for effect in desk.effects() if effect.startswith("filed")] == ["filed kept-1"]
    (failed,), (again,), (taken,) = (listed(desk, "--state", state) for state in ("failed", "open", "taken"))
    assert failed["failed_as"] == again["id"]
    refused = desk("dead", "dismiss", "clerk", taken["id"])
    assert refused.status == 4 and "the service took it" in refused.err
    desk("dead", "dismiss", "clerk", "--search", " ").fails(2, "--search is empty")
    # What any other reader of the topic sees.
    assert len(kcat(desk.settings.brokers, "-C", "-e", "-q", "-t", desk.topic("clerk.dead")).splitlines()) == 4


def test_marks_hold_while_the_service_is_down_and_through_a_repartition(broker, tmp_path):
    desk = Desk(broker, tmp_path, partitions=2)
    with desk.processes:
        worker = desk.processes.start("tests.cli.desk").wait_ready()
        for number in range(6):
            note(desk, f"n{number}")
        until(lambda: len(listed(desk)) == 6)
        worker.stop()
    letters = sorted(listed(desk), key=lambda each: each["id"], reverse=True)
    assert letters[0]["id"].startswith("1-") and letters[1]["id"].startswith("1-")
    desk("dead", "dismiss", "clerk", letters[0]["id"]).ok()

    async def replay_as(who):
        async with Client(desk.settings) as client:
            index = dead.Index(client, "clerk")
            await index.refresh()
            await ready.wait()
            return await dead.replay(index, [index.letter(letters[1]["id"])], Signature(who=who))

    async def race():
        return await asyncio.gather(*map(replay_as, "abc"))

    ready = asyncio.Barrier(3)
    assert sorted((len(each.done), len(each.left)) for each in asyncio.run(race())) == [(0, 1), (0, 1), (1, 0)]
    before = {each["process_id"]: each for each in listed(desk)}
    assert sorted(each["state"] for each in before.values()) == ["dismissed", *["open"] * 4, "waiting"]

    asyncio.run(repartition(desk.settings, 1, drop_history=True))
    after = {each["process_id"]: each for each in listed(desk)}
    assert all(each["id"].startswith("0-") for each in after.values())
    assert {name: each | {"id": before[name]["id"]} for name, each in after.items()} == before

    (desk.folder / f"mended-{letters[1]['process_id']}").touch()
    with Processes(
        desk.folder / "moved", desk.settings.model_copy(update={"partitions": 1}), DESK=desk.folder
    ) as moved:
        moved.start("tests.cli.desk")
        (taken,) = until(lambda: listed(desk, "--state", "taken"), 60)
    assert taken["process_id"] == letters[1]["process_id"]
