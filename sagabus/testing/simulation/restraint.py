"""The judge's rules on what a run must not do: go on once it is stopped, time out in vain, or obey a stale repair."""

from collections.abc import Iterator

from sagabus.testing.simulation.world import Decision, Name, World
from sagabus.wire import headers as h
from sagabus.wire.claims import REQUESTS
from sagabus.wire.envelope import Envelope
from sagabus.wire.requests import Entry, RunStatus

_REPAIRS = ("cancel", "pause", "retry", "resolve")
_MOVES = ("succeeded", "failed", "unknown", "compensating", "undone")


def stale_repairs(world: World, name: Name, status: RunStatus) -> Iterator[str]:
    """By the timeline, and not by the revision, which is what is being judged."""
    for decision in world.decisions:
        since = status.timeline[decision.seen.entries :] if decision.run == name else []
        for index in [index for index, entry in enumerate(since) if decision.is_recorded_by(entry)][:1]:
            for entry in since[:index]:
                if _outdates(entry, decision):
                    yield (
                        f"The {since[index].kind} by {decision.who} was carried out on a run that had moved on since "
                        f"they looked: {entry.step} {entry.kind}."
                    )


def sent_after_stop(world: World, name: Name, status: RunStatus, commands: list[Envelope]) -> Iterator[str]:
    """What is open may be asked again. But no new transaction begins, and so no declined pivot is tried again."""
    plan, token = world.cast.plans[name[0]], world.runs[name].token
    cancelled = min((entry.at for entry in status.timeline if entry.kind == "cancel"), default=0)
    rolled_back = min((entry.at for entry in status.timeline if entry.kind == "rolling back"), default=0)
    first_sent: dict[str, int] = {}
    for command in commands:
        id = command.text(h.TRANSACTION_ID)
        if id.startswith(f"{plan.id_prefix}{token}:") and command.type not in REQUESTS:
            first_sent[id] = min(command.number(h.SENT), first_sent.get(id, command.timestamp))
    for id, sent in first_sent.items():
        _, _, _, step, _, round, *release = id.split(":")
        if release or not round.isdecimal():
            continue
        if 0 < rolled_back < sent:
            yield f'"{step}" was sent although {status.process_id} was rolling back.'
        elif step in plan.nodes and plan.nodes[step].pivot:
            if 0 < cancelled < sent:
                yield f'The pivot "{step}" was sent after a cancel had been accepted.'
            elif round != "1" and 0 < world.deadlines.get(name, 0) < sent:
                yield f'The pivot "{step}" had been declined, and was sent again after the deadline.'


def false_timeouts(world: World, name: Name, status: RunStatus, told: dict[str, list[Envelope]]) -> Iterator[str]:
    """`told`: the events on the log, by TransactionId."""
    for entry in status.timeline:
        effect = world.effects.get(entry.transaction_id)
        if effect and (world.tears.lost_word_of(effect.id) or world.tears.lost_record_of_sending(effect.id)):
            continue
        if effect and entry.kind == "unknown" and entry.detail.startswith("No outcome within"):
            answers = (e for e in told.get(effect.id, ()) if e.headers.get(h.OUTCOME) not in (None, h.INTERIM))
            if any(answer.timestamp < effect.expires for answer in answers):
                yield f'"{entry.step}" timed out although it had been answered in time.'
        elif entry.kind == "failed" and entry.detail.startswith("No event within"):
            if any(time < world.wait_ends.get((*name, entry.step), 0) for time in _signalled(world, name, entry, told)):
                yield f'"{entry.step}" timed out although its event had come in time.'


def _signalled(world: World, name: Name, entry: Entry, told: dict[str, list[Envelope]]) -> Iterator[int]:
    """When events were written that only this wait can take, and that it must."""
    plan = world.cast.plans[name[0]]
    for effect in world.effects.values():
        if (
            effect.process_id == name[1]
            and (name[0], entry.step) in effect.waits
            and not world.tears.lost_word_of(effect.id)
        ):
            for event in told.get(effect.id, ()):
                if plan.waits.get(event.type) == [node := plan.nodes[entry.step]] and not (node.match or node.keys):
                    yield event.timestamp


def _outdates(entry: Entry, decision: Decision) -> bool:
    if entry.kind in (*_REPAIRS, "rolling back"):
        return True
    # A wait that is stuck stays as it is when a further failure comes.
    was_open = ((each.step, each.item) for each in decision.seen.pending if each.kind != "wait" or not each.stuck)
    return entry.kind in _MOVES and (entry.step, entry.item) in was_open
