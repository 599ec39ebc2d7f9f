"""Replays and dismissals, and the state that each leaves a dead letter in."""

import asyncio

import pytest

from sagabus import Client, Command, Participant, Refused, Retry, Unavailable
from sagabus.client import dead
from sagabus.log.memory import MemoryLog
from sagabus.wire.marks import Signature
from sagabus.wire.routing import key_hash

ANN, BOB = Signature(who="ann", why="mended"), Signature(who="bob", why="a test order")


class Post(Command, type="mail.post"):
    to: str = ""


class Sort(Command, type="mail.sort"): ...


async def sort(command: Sort) -> None: ...


class Office:
    """A participant that fails until it is mended, with operators who each have their own index."""

    def __init__(self, sandbox, partitions=1, retry=None):
        self.posted, self.broken = [], True
        self.participant = Participant("mail", retry=retry or Retry.none())
        self.participant.handle(self.post)
        self.box = sandbox(self.participant, partitions=partitions)

    async def post(self, command: Post) -> None:
        if self.broken:
            raise OSError(f"no van for {command.to}")
        self.posted.append(command.to)

    def send(self, *names):
        for name in names:
            self.box.write("sagabus.mail.commands", name, f'{{"to": "{name}"}}', {"ce_type": "mail.post"})
            self.box.advance(0.01)

    def index(self, client=None, **options):
        return self.refreshed(dead.Index(client or self.box.client, "mail", **options))

    def refreshed(self, index):
        self.box.advance()
        self.box.wait(index.refresh())
        return index

    def letters(self):
        return dead.Query().oldest_first(self.index())

    def states(self):
        return [letter.state for letter in self.letters()]

    def act(self, action, signature=ANN, index=None, **options):
        index = index or self.index()
        return self.box.wait(action(index, dead.Query().oldest_first(index)[:1], signature, **options))

    def client(self, log):
        return Client(self.box.client.settings, log=log(self.box.cluster))


@pytest.fixture
def office(sandbox):
    return Office(sandbox)


def test_a_replay_waits_however_long_its_service_is_down_and_is_then_taken(office):
    office.send("a")
    office.box.deploy()
    office.broken = False
    office.act(dead.replay)
    office.box.advance(86400)
    assert office.states() == ["waiting"]
    office.box.deploy(office.participant)
    (letter,) = office.letters()
    (mark,) = letter.summary()["marks"]
    assert (letter.state, office.posted) == ("taken", ["a"])
    assert mark | {"at": 0} == {"action": "replay", "at": 0, "who": "ann", "why": "mended", "outcome": "taken"}
    assert len(office.box.dead_letters()) == 1


def test_a_replay_that_fails_names_the_new_letter_which_its_id_then_stands_for(office):
    office.send("a")
    office.act(dead.replay)
    first, second = office.letters()
    assert (first.state, first.summary()["failed_as"], second.state) == ("failed", second.id, "open")
    before, after = office.box.dead_letters()
    assert before.all_headers() == after.all_headers()
    office.broken = False
    assert [each.id for each in office.act(dead.replay_named, again=False).done] == [second.id]
    assert (office.states(), office.posted) == (["failed", "taken"], ["a"])


def test_a_handler_that_gives_up_later_turns_taken_into_failed(sandbox):
    office = Office(sandbox, retry=Retry.constant(1, 60))
    office.send("a")
    office.box.advance(120)
    office.act(dead.replay)
    assert office.states() == ["taken"]
    office.box.advance(120)
    assert office.states() == ["failed", "open"]


def test_a_replay_that_is_refused_at_once_never_shows_as_taken(office):
    office.box.write("sagabus.mail.commands", "a", "{", {"ce_type": "mail.post"})
    office.act(dead.replay)
    first, _ = office.letters()
    assert (first.state, first.deeds[0].progress) == ("failed", "sent")


def test_a_replay_on_the_wrong_partition_is_judged_by_the_right_one(sandbox):
    office = Office(sandbox, partitions=2)
    office.box.deploy()
    record = b"a", b'{"to": "a"}', [("ce_type", b"mail.post")]

    async def misplace():
        writer = await MemoryLog(office.box.cluster).writer()
        await writer.write({("sagabus.mail.commands", 1 - key_hash(b"a") % 2): [record]})

    office.box.wait(misplace())
    earlier = Participant("mail")
    earlier.handle(sort)
    office.box.deploy(earlier)
    office.box.advance(1)
    office.box.deploy(office.participant)
    office.act(dead.replay)
    first, second = office.letters()
    assert (first.state, second.state) == ("failed", "open") and first.partition != second.partition
    assert first.deeds[0].progress == "sent"


@pytest.mark.parametrize(
    "actions", [(dead.replay, dead.replay), (dead.replay, dead.dismiss), (dead.dismiss, dead.replay)]
)
def test_of_two_operators_at_once_one_acts_and_the_other_learns_who(office, actions):
    office.send("a")
    office.broken = False
    indexes = office.index(), office.index(office.client(MemoryLog))

    async def both():
        calls = zip(actions, indexes, (ANN, BOB), strict=True)
        return await asyncio.gather(*(action(index, list(index.shelf), who) for action, index, who in calls))

    reports = office.box.wait(both())
    assert sorted(len(report.done) for report in reports) == [0, 1]
    winner = 0 if reports[0].done else 1
    assert f"by {('ann', 'bob')[winner]}" in reports[1 - winner].left[0].standing()
    replays = int(actions[winner] is dead.replay)
    assert [len(letter.deeds) for letter in office.letters()] == [1]
    assert (len(office.posted), office.box.cluster.partition(("sagabus.mail.forwarded", 0)).end) == (replays, replays)


def test_a_dismissal_needs_no_service_and_is_undone_only_by_name(office):
    office.send("a")
    office.box.deploy()
    office.act(dead.dismiss, BOB)
    assert not office.act(dead.replay).done and office.states() == ["dismissed"]
    office.act(dead.replay_named, again=False)
    assert not office.act(dead.replay_named, again=False).done and office.act(dead.replay_named, again=True).done
    assert [mark["outcome"] for mark in office.letters()[0].summary()["marks"]] == ["dismissed", "waiting", "waiting"]


class Severed(MemoryLog):
    """Its writes fail from the first to a `forwarded` topic on, as if its process had died there."""

    dies = True

    async def writer(self, transactional_id=None):
        writer, write = (made := await super().writer()), made.write

        async def failing(records):
            if any(topic.endswith(".forwarded") for topic, _ in records):
                self.is_dead = self.dies
                raise Unavailable("The connection was lost.")
            if getattr(self, "is_dead", False):
                raise Unavailable("The process is gone.")
            return await write(records)

        writer.write = failing
        return writer


class Hiccup(Severed):
    dies = False


@pytest.mark.parametrize(("log", "at_first"), [(Severed, "waiting"), (Hiccup, "open")])
def test_a_replay_that_was_never_sent_leaves_its_letter_open(office, log, at_first):
    office.send("a")
    with pytest.raises(Unavailable):
        office.act(dead.replay, index=office.index(office.client(log)))
    assert office.states() == [at_first]
    office.box.advance(121)
    assert [(each.state, each.summary()["marks"][0]["outcome"]) for each in office.letters()] == [("open", "unsent")]
    office.broken = False
    office.act(dead.replay)
    assert office.states() == ["taken"]


def test_a_service_handles_a_replay_though_its_marks_topic_is_gone(office):
    office.send("a")
    office.box.deploy()
    office.act(dead.replay)
    del office.box.cluster.topics["sagabus.mail.marks"], office.box.cluster.partitions["sagabus.mail.marks", 0]
    office.broken = False
    office.box.deploy(office.participant)
    assert office.posted == ["a"]


def test_an_obstacle_refuses_a_replay_but_not_a_dismissal(office):
    office.box.write("sagabus.mail.commands", "a", "{}", {"ce_type": "mail.new", "ce_transactionid": "saga:x"})
    with pytest.raises(Refused, match="sagabus retry"):
        office.act(dead.replay)
    assert office.act(dead.dismiss).done


def test_pages_cover_each_match_once_while_new_letters_come(sandbox):
    office = Office(sandbox, partitions=3)
    office.send(*(f"Order-{number}" for number in range(25)), "other")
    index, query, found, after = office.index(), dead.Query("open", text=" order-\n"), [], None
    for total in 25, 26, 27:
        page = dead.page([index], query, 10, after)
        found, after = found + page.letters, page.after
        assert page.total == total
        office.send(f"order-late-{total}")
        office.refreshed(index)
    assert after is None and [each.process_id for each in found] == [f"Order-{n}" for n in reversed(range(25))]


def test_reasons_are_searched_only_with_payloads(office):
    office.send("a")
    totals = [dead.page([office.index()], dead.Query(text="NO VAN", payloads=may), 1).total for may in (True, False)]
    assert totals == [1, 0]


def test_an_index_keeps_to_its_limit_and_follows_expiry(office):
    office.send(*map(str, range(30)))
    index = office.index(most=10)
    assert 9 <= len(index.shelf) == index.shelf.states["open"] <= 10 and "oldest are left out" in index.note()
    newest = dead.page([index], dead.Query(), 2).letters
    assert [letter.process_id for letter in newest] == ["29", "28"]
    office.box.cluster.partition(("sagabus.mail.dead", 0)).start = newest[1].offset
    office.refreshed(index)
    assert (list(index.shelf), index.shelf.states["open"], index.note()) == (newest, 2, "")


def test_an_old_id_does_not_override_the_dismissal_of_the_letter_that_it_became(office):
    office.send("a")
    office.act(dead.replay)
    index, office.broken = office.index(), False
    office.box.wait(dead.dismiss(index, list(index.shelf), BOB))
    (left,) = office.act(dead.replay_named, again=False).left
    assert (left.standing(), office.states(), office.posted) == (
        "It was dismissed by bob.",
        ["failed", "dismissed"],
        [],
    )
    office.act(dead.replay_named, again=True)
    assert (office.states(), office.posted) == (["failed", "taken"], ["a"])


def test_a_letter_that_failed_again_keeps_its_place_among_those_of_its_key(office):
    for name in "abc":
        office.box.write("sagabus.mail.commands", "one key", f'{{"to": "{name}"}}', {"ce_type": "mail.post"})
    office.act(dead.replay)
    index, office.broken = office.index(), False
    office.box.wait(dead.replay(index, list(index.shelf), ANN))
    office.box.advance()
    assert office.posted == ["a", "b", "c"]


def test_two_replays_that_both_fail_both_say_so(office):
    office.box.write("sagabus.mail.commands", "a", "{", {"ce_type": "mail.post"})
    office.box.deploy()
    office.act(dead.replay)
    office.act(dead.replay_named, again=True)
    office.box.deploy(office.participant)
    assert [mark["outcome"] for mark in office.letters()[0].summary()["marks"]] == ["failed", "failed"]
