"""Replaying and dismissing letters.

An operator first writes a mark, and then reads the topic up to it. Of several who saw a letter in the same state, only
the first goes on, and the others learn who that was.
"""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sagabus.client.dead.index import Index
from sagabus.client.dead.letter import Letter, State, replayed_headers
from sagabus.client.dead.search import order
from sagabus.client.records import Draft
from sagabus.errors import Conflict, Refused, SagabusError
from sagabus.wire.envelope import Envelope
from sagabus.wire.marks import Action, Mark, Progress, Signature, replay_header

_AT_ONCE, _BYTES_AT_ONCE = 1000, 16 * 1024 * 1024

Seen = dict[Letter, str]
"""Letters, each with the revision on which the choice was made."""


@dataclass
class Report:
    mark: str
    """The id of its marks, by which a `Query` finds what came of them."""
    done: list[Letter] = field(default_factory=list)
    left: list[Letter] = field(default_factory=list)
    """Somebody else had dealt with these. The `standing` of each says how."""
    warning: str = ""


async def dismiss(index: Index, letters: Iterable[Letter], signature: Signature) -> Report:
    """Close those that are open. The service need not be running."""
    report, seen = _choose(index, letters, ["open"])
    for some in _portions(seen):
        try:
            report.done += await _claim(index, some, "dismiss", signature, report)
        except Refused as error:
            raise Refused(f"Nothing more was dismissed. {_no_marks(index, error)}") from None
    return report


async def replay(
    index: Index, letters: Collection[Letter], signature: Signature, states: Sequence[State] = ("open",)
) -> Report:
    """Hand those in these states to their service again, byte for byte. Raises `Refused` if one has an `obstacle`.

    A replay goes by the service's `forwarded` topic, and so arrives as the very record at its origin. Written to the
    origin again it would be a new record, which other readers of that topic would handle a second time, and which
    without a `ce_id` would be handled once for each replay.
    """
    check_replayable(letters)
    report, seen = _choose(index, letters, states)
    for some in _portions(seen):
        records, won = await index.records(some), list(some)
        if not report.warning:
            try:
                won = await _claim(index, some, "replay", signature, report)
            except Refused as error:
                # The ACLs of release 0.1.0 allow a replay, and no mark.
                report.warning = f"The replay is not marked, so its letters stay open. {_no_marks(index, error)}"
        await _send(index, {letter: records[letter] for letter in won}, "" if report.warning else report.mark)
        report.done += won
    return report


async def replay_named(index: Index, letters: Collection[Letter], signature: Signature, again: bool) -> Report:
    """For letters that a person has named. One that failed again stands for the letter that it became."""
    states: list[State] = ["open", "dismissed", "waiting", "taken"] if again else ["open", "dismissed"]
    newest = {letter.newest() for letter in letters}
    # Whoever names an earlier letter may not know that a colleague has dismissed the last.
    unseen = set() if again else {each for each in newest - set(letters) if each.state == "dismissed"}
    report = await replay(index, newest - unseen, signature, states)
    report.left += sorted(unseen, key=order)
    return report


def check_replayable(letters: Iterable[Letter]) -> None:
    if hindered := [each for each in letters if each.obstacle]:
        raise Refused(
            "\n".join(
                f'Dead letter {each.id} of "{each.service}" cannot be replayed. {each.obstacle}' for each in hindered
            )
        )


def _choose(index: Index, letters: Iterable[Letter], states: Collection[State]) -> tuple[Report, Seen]:
    # In the order in which they first failed, which for one key is the order in which they were sent.
    chosen = sorted(set(letters), key=lambda letter: order(index.shelf.first_of(letter)))
    report = Report(index.client.connection.log.unique(), left=[each for each in chosen if each.state not in states])
    return report, {letter: letter.revision for letter in chosen if letter.state in states}


def _portions(seen: Seen) -> Iterator[Seen]:
    some: Seen = {}
    size = 0
    for letter, revision in seen.items():
        some[letter], size = revision, size + letter.size
        if len(some) >= _AT_ONCE or size >= _BYTES_AT_ONCE:
            yield some
            some, size = {}, 0
    if some:
        yield some


async def _claim(index: Index, seen: Seen, action: Action, signature: Signature, report: Report) -> list[Letter]:
    """Returns those on which this mark holds."""
    if index.marks_denied:
        raise Refused(index.marks_denied)
    who, why, shelf = signature.who, signature.why, index.shelf
    await _write(index, {each: Mark(kind=action, id=report.mark, after=seen[each], who=who, why=why) for each in seen})
    await index.refresh(marks_until=(await index.client.connection.log.ends([index.marks]))[index.marks])
    if index.marks_denied:
        raise Refused(index.marks_denied)
    if index.shelf is not shelf:
        raise Conflict(f'The dead letters of "{index.service}" were moved meanwhile. List them again.')
    won = {letter: None for letter in seen if any(deed.id == report.mark for deed in letter.deeds)}
    report.left += [letter for letter in seen if letter not in won]
    return list(won)


async def _send(index: Index, records: dict[Letter, Envelope], mark: str) -> None:
    drafts = []
    for letter, record in records.items():
        headers = replayed_headers(record) + ([replay_header(letter.key, mark)] if mark else [])
        drafts.append((Draft(index.service, "forwarded", record.key, record.value, headers), record.partition))
    progress: Progress = "unsent"
    try:
        await _fly(index, drafts)
        progress = "sent"
    finally:
        # If this is lost, the service's receipt or the end of the claim says the same a little later.
        with contextlib.suppress(SagabusError):
            await _write(index, dict.fromkeys(records, Mark(kind=progress, id=mark)) if mark else {})


async def _write(index: Index, marks: dict[Letter, Mark]) -> None:
    await _fly(
        index,
        [(Draft(index.service, "marks", each.key.encode(), mark.encode(), []), 0) for each, mark in marks.items()],
    )


async def _fly(index: Index, drafts: list[tuple[Draft, int]]) -> None:
    sender = index.client.connection.sender
    for flight in {await sender.board(*draft): None for draft in drafts}:
        await flight.wait()


def _no_marks(index: Index, error: Refused) -> str:
    return (
        f"Marks need topic {index.marks[0]}, which `sagabus topics --create` makes, and Read and Write on it. {error}"
    )
