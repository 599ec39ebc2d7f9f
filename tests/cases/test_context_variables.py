"""Each call starts from the context variables that the lifespans left."""

import asyncio
import decimal
from contextvars import ContextVar

import pytest

from sagabus import Context, Participant, Retry
from tests.cases.kit import Did, Do, Go, job, step

tenant = ContextVar("tenant", default="nobody")


@pytest.mark.parametrize("concurrency", [1, 1000])
@pytest.mark.parametrize("handler", ["async def", "def"])
def test_nothing_leaks_to_the_next_message_key_or_attempt(sandbox, handler, concurrency):
    desk, seen = Participant("desk", retry=Retry.constant(1), concurrency=concurrency), []

    @desk.lifespan
    async def begin():
        tenant.set("lifespan")
        yield ()

    def in_a_thread(command: Do, ctx: Context) -> Did:
        seen.append(tenant.get())
        tenant.set(command.name)
        if ctx.attempt == 1:
            raise OSError
        return Did()

    async def on_the_loop(command: Do, ctx: Context) -> Did:
        await asyncio.sleep(1)
        return in_a_thread(command, ctx)

    desk.handle(in_a_thread if handler == "def" else on_the_loop)
    box = sandbox(desk)
    for name in "aabc":
        box.wait(box.client.send(Do(name=name)))
    box.advance(60)
    assert seen == 8 * ["lifespan"]


def test_what_middleware_sets_reaches_a_thread_and_its_blocks(sandbox):
    async def bind(message, ctx, call_next):
        tenant.set(message.name)
        return await call_next()

    desk = Participant("desk", middleware=[bind])

    @desk.handle
    def do(command: Do, ctx: Context) -> Did:
        return Did(name=tenant.get() + ctx.run("read", tenant.get))

    box = sandbox(desk)
    assert box.wait(box.client.call(Do(name="a"))).name == "aa"


def test_a_step_function_leaks_nothing_to_another_run(sandbox):
    saga, seen = job(), []

    def is_wanted() -> bool:
        seen.append(tenant.get())
        tenant.set("leaked")
        return False

    step(saga, "a", when=is_wanted)
    box = sandbox(saga)
    box.wait(box.client.start_many({"p": Go(), "q": Go()}))
    box.advance()
    assert seen == ["nobody", "nobody"]


@pytest.mark.parametrize("precision", [28, 10])
def test_decimal_settings_reach_each_call_from_the_lifespan_and_go_no_further(sandbox, precision):
    desk, saga, seen = Participant("desk"), job(), []

    def spoil(name):
        seen.append((name, decimal.getcontext().prec))
        decimal.getcontext().prec = 3
        return True

    @desk.lifespan
    async def begin():
        decimal.setcontext(decimal.Context(prec=precision))
        decimal.Decimal(1) / 3
        yield ()

    @desk.handle
    async def do(command: Do) -> Did:
        spoil("handler")
        return Did()

    step(saga, "a", when=lambda: spoil("step"))
    with decimal.localcontext():
        box = sandbox(saga, desk)
        for _ in range(2):
            box.result(box.start(Go()))
    assert seen == 2 * [("step", 28), ("handler", precision)]
