"""Whatever a user's function is wrapped in, its body runs before its work is reported as done."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from sagabus import Context, Fail, HandlerError, Participant, Retry
from sagabus.participant.threads import in_thread
from tests.cases.kit import NO, Approved, Denied, Did, Do, Go, Undo, job, problems, step


def plain(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def without_await(function):
    @functools.wraps(function)
    async def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def to_sync(function):
    """As asgiref's: another loop, in another thread."""

    @functools.wraps(function)
    def wrapper(*arguments, **named):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, function(*arguments, **named)).result(30)

    return wrapper


class Instance:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *arguments, **named):
        return self.__wrapped__(*arguments, **named)


@contextlib.contextmanager
def managed():
    yield


def stacked(function):
    return plain(without_await(Instance(function)))


DEFERRING = [plain, without_await, Instance, functools.partial, managed(), stacked]
deferring = pytest.mark.parametrize("decorate", DEFERRING)
decorating = pytest.mark.parametrize("decorate", [*DEFERRING, to_sync])


def desk_of(*handlers, **options):
    desk = Participant("desk", **{"retry": Retry.none(), **options})
    for handler in handlers:
        desk.handle(handler)
    return desk


def call(box, command=None):
    return box.wait(box.client.call(command or Do(name="a")))


@decorating
def test_handlers_and_compensations_run(sandbox, decorate):
    ran = []

    async def do(command: Do, ctx: Context) -> Did | Denied:
        await ctx.run("note", lambda: ran.append(command.name))
        return NO if command.name == "b" else Did()

    async def undo(command: Undo) -> None:
        ran.append(f"undo {command.name}")

    saga = job()
    step(saga, "a"), step(saga, "b")
    box = sandbox(saga, desk_of(decorate(do), decorate(undo)))
    assert (box.result(box.start(Go())).status, ran) == ("compensated", ["a", "b", "undo a"])


@decorating
def test_local_steps_and_their_compensations_run(sandbox, decorate):
    ran = []

    async def count() -> int:
        return 5

    async def uncount(counted: int | None) -> None:
        ran.append(counted)

    async def refuse() -> None:
        raise Fail("no")

    saga = job()
    saga.local(decorate(count), compensate=decorate(uncount), name="count")
    saga.local(decorate(refuse), name="refuse")
    box = sandbox(saga)
    assert (box.result(box.start(Go())).cause.step, ran) == ("refuse", [5])


@deferring
def test_middleware_lifespans_and_event_handlers_run(sandbox, decorate):
    ran = []

    async def around(message, ctx, call_next):
        ran.append("middleware")
        return await call_next()

    async def connect():
        yield Decimal(7)
        ran.append("closed")

    async def hear(event: Approved, resource: Decimal) -> Did:
        return Did(name=str(resource))

    desk = Participant("desk", middleware=[decorate(around)])
    desk.lifespan(decorate(connect))
    desk.on(decorate(hear))
    box = sandbox(desk)
    box.publish(Approved())
    box.deploy()
    assert ([sent.message.name for sent in box.sent(Did)], ran) == (["7"], ["middleware", "closed"])


@pytest.mark.parametrize("handler", ["async def", "def"])
@pytest.mark.parametrize("decorate", [*DEFERRING, to_sync, lambda function: lambda: function()])
def test_a_block_runs_once_and_gives_its_result(sandbox, decorate, handler):
    ran = []

    async def draw() -> str:
        ran.append("block")
        return "label"

    def answer(name, ctx):
        if ctx.attempt == 1:
            raise OSError
        return Did(name=name)

    async def on_the_loop(command: Do, ctx: Context) -> Did:
        return answer(await ctx.run("draw", decorate(draw)), ctx)

    def in_a_thread(command: Do, ctx: Context) -> Did:
        return answer(ctx.run("draw", decorate(draw)), ctx)

    box = sandbox(desk_of(in_a_thread if handler == "def" else on_the_loop, retry=Retry.constant(1)))
    assert (call(box).name, ran) == ("label", ["block"])


def test_a_block_may_declare_an_awaitable_or_be_a_class(sandbox):
    def price() -> Awaitable[Decimal]:
        return asyncio.sleep(0, Decimal("1.50"))

    async def do(command: Do, ctx: Context) -> Did:
        return Did(name=repr((await ctx.run("price", price), await ctx.run("event", Approved))))

    assert call(sandbox(desk_of(do))).name == repr((Decimal("1.50"), Approved()))


def test_a_block_that_is_not_awaited_is_an_error(sandbox):
    async def undo(command: Undo, ctx: Context) -> None:
        ctx.run("refund", list)

    with pytest.raises(HandlerError, match=r'Block "refund" has not run. In an `async def`, write `await'):
        call(sandbox(desk_of(undo)), Undo(name="a"))


def test_a_handler_that_yields_is_no_success(sandbox):
    def body():
        yield

    def undo(command: Undo) -> None:
        return body()

    with pytest.raises(HandlerError, match="returned a generator, so its body has not run"):
        call(sandbox(desk_of(undo)), Undo(name="a"))


@pytest.mark.parametrize("slip", ["did not await", "dropped the failure"])
def test_a_slip_in_middleware_is_no_success(sandbox, slip):
    async def around(message, ctx, call_next):
        following = call_next()
        following.close() if slip == "did not await" else await following

    async def undo(command: Undo) -> Denied:
        return NO

    with pytest.raises(HandlerError, match=f"A middleware {slip}"):
        call(sandbox(desk_of(undo, middleware=[around])), Undo(name="a"))


@deferring
def test_an_async_step_function_is_refused_at_start_up(decorate):
    async def never() -> bool:
        return False

    saga = job()
    step(saga, "a", when=decorate(never))
    assert "has an async function" in problems(saga)[0]


def test_a_predicate_that_returns_a_coroutine_is_no_yes(play):
    saga = job()
    step(saga, "a", when=lambda: asyncio.sleep(0, False))
    scene = play(saga)
    assert "returned a coroutine, so its body has not run" in scene.status.stuck
    assert scene.calls == ""


@pytest.mark.parametrize(
    "holding",
    [list, tuple, set, lambda calls: dict(enumerate(calls)), lambda calls: {"all": [[*calls]]}, lambda calls: [calls]],
)
def test_a_compensation_that_returns_calls_which_have_not_run_is_not_done(sandbox, holding):
    async def refuse() -> None:
        raise Fail("no")

    saga = job()
    saga.local(lambda: None, compensate=lambda: holding(asyncio.sleep(0) for _ in "ab"), name="hold")
    saga.local(refuse)
    box = sandbox(saga)
    run = box.start(Go())
    box.advance(86400)
    assert "which has not run. Await each in an `async def`" in box.status(run).stuck


def test_a_local_step_that_returns_a_map_is_not_done(sandbox):
    saga = job()
    saga.local(lambda: map(print, "ab"), name="each", retry=Retry.none())
    box = sandbox(saga)
    assert "returned a `map`, whose calls have not run" in box.status(box.start(Go())).stuck


def test_tasks_that_have_ended_are_done(sandbox):
    async def each():
        return await asyncio.wait([asyncio.create_task(asyncio.sleep(1))])

    saga = job()
    saga.local(each)
    box = sandbox(saga)
    assert box.result(box.start(Go())).status == "completed"


def test_a_handler_a_block_and_a_predicate_may_not_return_a_list_of_coroutines(sandbox, play):
    def undo(command: Undo):
        return [asyncio.sleep(0)]

    def do(command: Do, ctx: Context) -> Did:
        ctx.run("all", lambda: [asyncio.sleep(0)])

    box = sandbox(desk_of(do, undo))
    for command in Do(name="a"), Undo(name="a"):
        with pytest.raises(HandlerError, match="holds a coroutine, which has not run"):
            call(box, command)
    saga = job()
    step(saga, "a", when=lambda: [asyncio.sleep(0, False)])
    assert "holds a coroutine" in play(saga).status.stuck


@pytest.mark.parametrize("start", [asyncio.shield, asyncio.ensure_future, asyncio.gather, asyncio.create_task])
async def test_asyncio_in_a_plain_function_is_an_error_with_its_remedy(start):
    with ThreadPoolExecutor(1) as threads, pytest.raises(RuntimeError, match="make it an `async def`"):
        await in_thread(threads, functools.partial(start, sleep := asyncio.sleep(0)))
    sleep.close()


def test_a_future_of_a_loop_that_does_not_run_is_an_error_with_its_remedy(sandbox):
    with contextlib.closing(asyncio.new_event_loop()) as other:

        def undo(command: Undo) -> None:
            return other.create_future()

        with pytest.raises(HandlerError, match="make it an `async def`"):
            call(sandbox(desk_of(undo)), Undo(name="a"))


def test_a_wrapper_that_hides_its_function_is_told_of_wraps():
    saga = job()
    saga.local(lambda *arguments, **named: None, name="wrapper")
    assert "functools.wraps" in problems(saga)[0]
