"""The middleware through which the simulator makes handlers fail, err, dawdle and crash, and sees what they do."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from sagabus.participant import Context
from sagabus.participant.limits import RetryLater
from sagabus.plan.nodes import Node
from sagabus.testing.simulation.limiting import Provider
from sagabus.testing.simulation.processes import current
from sagabus.testing.simulation.world import LONG, Effect, World, item_of
from sagabus.wire import headers as h
from sagabus.wire.builtin import Fail
from sagabus.wire.messages import Failure, Message, spec_of

# Longer than it takes the default policy to spend a compensation's retries.
_OUTAGE = 400.0
_TROUBLES = (
    "errs",
    "errs after its effect",
    "is down for minutes",
    "has its effect, and is then down for minutes",
    "is slow to have its effect",
    "is slow to answer",
    "crashes after its effect",
)


class Injected(Exception):
    pass


async def meddle(message: Message, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    process = current.get()
    await process.halt_if_dead()
    world, type_name = process.world, spec_of(type(message)).type
    if (provider := _provider(world, ctx, type_name)) is None:
        return await _meddle(world, message, ctx, call_next)
    with provider.serving(process.caller, world.loop.time()) as at_work:
        world.situations["limit shared by processes"] += provider.has_changed_hands(process.caller)
        world.situations["limit at once reached"] += at_work == provider.limit.at_once
        if at_work > (provider.limit.at_once or at_work):
            world.violations.append(f"{type_name} was called with {at_work} calls at once, which is over its limit.")
        return await _meddle(world, message, ctx, call_next)


async def count_call(message: Message, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    """Next to the handler, since a call that a middleware keeps from it counts towards no rate."""
    world, type_name = current.get().world, spec_of(type(message)).type
    if provider := _provider(world, ctx, type_name):
        room = provider.room_after(world.loop.time())
        world.situations["limit per second reached"] += room == 0
        if room < 0:
            world.violations.append(f"{type_name} was called more often in a second than its limit allows.")
    return await call_next()


def _provider(world: World, ctx: Context, type_name: str) -> Provider | None:
    limit = world.cast.handlers[ctx.participant, type_name].limit
    return world.providers.setdefault(limit, Provider(limit)) if limit else None


async def _meddle(world: World, message: Message, ctx: Context, call_next: Callable[[], Awaitable[Any]]) -> Any:
    type_name = spec_of(type(message)).type
    effect = _effect(world, ctx, type_name)
    world.violations += _should_not_run(world, ctx, effect)
    if world.loop.time() < effect.outage_until or item_of(effect.id) in world.held_off:
        raise Injected("down")
    # `RetryLater` promises that nothing has changed.
    if (world.may_put_off or _provider(world, ctx, type_name)) and not effect.promised:
        _put_off(world, ctx, effect)
    trouble = world.choices.choose(["", *_TROUBLES, *_other_answers(world, message, ctx, effect)])
    if trouble == "errs" or (not isinstance(trouble, str) and issubclass(trouble, Failure | Fail)):
        await _put_deadline_in_backoff(world, ctx, type_name)
    if not isinstance(trouble, str):
        world.trouble(f"{type_name} answers {trouble.__name__}")
        if trouble is Fail:
            raise Fail("simulated")
        answer = world.cast.examples.one(trouble, message.model_dump(mode="json"))
        return _acted(world, ctx, effect, answer, on_time=True)
    slow = max(LONG, (effect.expires - world.cluster.now()) / 1000 + 1)
    if trouble:
        world.trouble(f"{type_name} {trouble}", _OUTAGE if "down" in trouble else slow if "slow" in trouble else 0)
    if "down" in trouble:
        effect.outage_until = world.loop.time() + _OUTAGE
    if trouble in ("errs", "is down for minutes"):
        raise Injected(trouble)
    return await _run(world, ctx, effect, call_next, trouble, slow)


async def _run(
    world: World, ctx: Context, effect: Effect, call_next: Callable[[], Awaitable[Any]], trouble: str, slow: float
) -> Any:
    process = current.get()
    term = process.membership and process.membership.term
    effect.promised = True
    world.unfinished += 1
    try:
        if trouble == "is slow to have its effect":
            await asyncio.sleep(slow)
        await process.halt_if_dead()
        answer = _acted(
            world, ctx, effect, await call_next(), on_time=term == (process.membership and process.membership.term)
        )
        if trouble == "is slow to answer":
            await asyncio.sleep(slow)
    finally:
        world.unfinished -= 1
    if trouble == "crashes after its effect":
        process.crash()
        await process.halt_if_dead()
    if trouble in ("errs after its effect", "has its effect, and is then down for minutes"):
        raise Injected(trouble)
    return answer


def _put_off(world: World, ctx: Context, effect: Effect) -> None:
    if after := world.choices.choose((0, 2, LONG / 2)):
        world.trouble(f"{effect.type} is put off for {after:g} s", after)
        world.situations["call put off"] += 1
        # A takeover may come before that time is on record.
        ctx._call.batch.after_commit.append(partial(setattr, effect, "put_off_until", world.loop.time() + after))
        raise RetryLater(after)


async def _put_deadline_in_backoff(world: World, ctx: Context, type_name: str) -> None:
    """By holding back an error or a failure until just before the run's deadline."""
    saga = ctx.transaction_id.split(":")[1] if ctx.transaction_id.startswith(h.TRACKED) else ""
    left = (world.deadlines.get((saga, ctx.process_id), 0) - world.cluster.now() - 1) / 1000
    if left > 0 and world.choices.pick((False, True)):
        world.trouble(f"{type_name} takes until just before the deadline", left)
        await asyncio.sleep(left)
        await current.get().halt_if_dead()


def _should_not_run(world: World, ctx: Context, effect: Effect) -> Iterator[str]:
    if 0 < effect.expires <= world.cluster.now():
        yield f"{effect.type} was started after it had expired."
    # An operator's retry sends it at once, and so may another saga that undoes the same event.
    may_be_early = world.tears or world.decisions or ctx._call.job.undoes_event
    if world.loop.time() < effect.put_off_until - 0.001 and not may_be_early:
        yield f"{effect.type} was called again before the time that its `RetryLater` had named."
    if effect.atomic and effect.answered and effect.id.startswith(h.TRACKED):
        yield f"{effect.type} is atomic, and was run again after it had answered."
    if ctx.is_compensation and ctx.original.answer is None:
        original = world.effects.get(ctx.original.transaction_id)
        # Past its retention, only an effect outside can still be looked up.
        if original and original.answered and (original.atomic or not world.may_have_forgotten(original)):
            yield f"{effect.type} was not given the answer of {original.type}, although that had succeeded."
        if world.cast.handlers[ctx.participant, effect.type].needs_original:
            yield f"{effect.type} counts on its original's success, and was run without one."


def _acted(world: World, ctx: Context, effect: Effect, answer: Any, on_time: bool) -> Any:
    """`on_time` is false for a stalled old owner, whose call may land after the compensation has voided it."""
    if isinstance(answer, Failure):
        return answer
    is_repeat = effect.acted and effect.id in world.resolved
    if effect.undone_by and on_time and not is_repeat and not world.tears.lost_record_of(effect.id, *effect.undone_by):
        world.violations.append(f"{effect.type} ran after its compensation.")
    effect.promised, effect.acted, effect.answer = True, effect.acted or world.next_act(), answer
    if ctx.is_compensation:
        original = world.effects.setdefault(
            ctx.original.transaction_id, Effect(ctx.original.transaction_id, ctx.process_id, "The command")
        )
        original.undone_by.setdefault(ctx.transaction_id, effect.acted)
    return answer


def _effect(world: World, ctx: Context, type_name: str) -> Effect:
    handler = world.cast.handlers[ctx.participant, type_name]
    effect = world.effects.setdefault(ctx.transaction_id, Effect(ctx.transaction_id, ctx.process_id, type_name))
    effect.type, effect.atomic, effect.expires = type_name, handler.atomic, ctx._call.job.expires
    effect.remembered_until = effect.remembered_until or ctx._call.job.sent + world.cast.retentions[ctx.participant]
    if not handler.takes_commands:
        effect.waits = [(plan.name, node.name) for plan, node in world.cast.waits_for(handler.returns)]
    return effect


def _other_answers(world: World, message: Message, ctx: Context, effect: Effect) -> list[Any]:
    spec = spec_of(type(message))
    answers = spec.answers if spec.is_command else world.cast.handlers[ctx.participant, spec.type].returns
    failures: list[Any] = [cls for cls in answers if spec_of(cls).is_failure]
    node = node_of(world, ctx.transaction_id, ctx.process_id)
    if node and node.kind == "local":
        failures.append(Fail)
    # A handler must not deny an effect that it has had, unless the saga can undo it all the same.
    if effect.promised and not effect.atomic and (not (node and node.compensate)):
        failures = []
    stubbed = type(message) in world.cast.stubbed and not effect.promised
    return failures + ([cls for cls in answers if not spec_of(cls).is_failure][1:] if stubbed else [])


def node_of(world: World, transaction_id: str, process_id: str) -> Node | None:
    """The step that sent a command; None for a compensation or an event."""
    if not transaction_id.startswith(h.TRACKED) or not transaction_id.rpartition(":")[2].isdecimal():
        return None
    _, saga, _, step, index, _ = transaction_id.split(":")
    nodes = world.cast.plans[saga].nodes
    item = None if step in nodes else world.runs[saga, process_id].item(step, int(index))
    return nodes.get(item.reaction if item else step)
