"""One handler that blocks, hangs or kills its process holds up no other key, and the process says what it is doing."""

import asyncio
import signal

import pytest

from sagabus import HandlerError
from tests.kafka.rogues import Go, Render, Serve, ServeInThread
from tests.kafka.stage import KEYS, PATIENCE, SESSION_TIMEOUT, keys_on
from tests.support import until_async

ROGUES = "tests.kafka.rogues"


def call(stage, command, key):
    return asyncio.ensure_future(stage.bus.call(command, key, timeout=PATIENCE))


async def two_processes(stage, **first):
    """Each with one partition of the participant."""
    processes = [await stage.spawn(ROGUES, **first), await stage.spawn(ROGUES)]
    await until_async(lambda: [owned(process) for process in processes] == [1, 1], PATIENCE)
    return processes


def owned(process):
    return process.metric("sagabus_partitions_owned", service="rogue")


async def supervise(process, work):
    """Start the process again whenever it dies, until the work is done. Returns how often it died."""
    deaths = 0
    while True:
        await until_async(lambda: work.done() or not process.running, PATIENCE)
        if work.done():
            return deaths
        deaths += 1
        assert deaths < 10, process.output[-3000:]
        process.start()


async def test_handlers_that_block_the_loop_past_the_session_timeout_are_called_once_and_named(stage):
    processes = await two_processes(stage)
    keys = [*keys_on(0, 20), *keys_on(1, 20)]
    seconds = [SESSION_TIMEOUT + 2 if key in KEYS else 0.05 for key in keys]
    await asyncio.gather(*map(call, [stage] * 40, (Serve(how="blocks", seconds=each) for each in seconds), keys))
    assert [stage.journal.of(key) for key in keys] == [["attempt-1"]] * 40
    for process in processes:
        await until_async(process.ready)
        assert (owned(process), process.metric("sagabus_partition_restarts_total")) == (1, 0)
        assert "Handler rogue.serve blocks the event loop, at " in process.output


async def test_a_blocked_process_says_that_it_is_not_ready_and_is_not_taken_for_dead(stage):
    process = await stage.spawn(ROGUES)
    answer = call(stage, Serve(how="blocks until told"), "run")
    await until_async(lambda: process.metric("sagabus_loop_blocked_seconds") > 0)
    assert (process.ready(), process.get("/healthz") is not None) == (False, True)
    assert 'sagabus_ready{service="rogue"} 0' in process.get("/metrics")
    stage.journal.open("go")
    await answer
    await until_async(process.ready)
    assert process.metric("sagabus_loop_blocked_seconds") == 0


async def test_a_message_that_kills_its_process_errs_under_its_policy_and_no_other_does(stage):
    process = await stage.spawn(ROGUES)
    await call(stage, Serve(), "warm")
    innocents = [*keys_on(0, 5), *keys_on(1, 5)]
    calls = [call(stage, Serve(seconds=0.3), key) for key in innocents] + [call(stage, Serve(how="kills"), "killer")]
    behind = call(stage, Serve(), "killer")
    work = asyncio.gather(*calls, behind, return_exceptions=True)
    # Two crashes make it a suspect, and its policy then allows two attempts.
    assert await supervise(process, work) == 4
    *served, killed, after = work.result()
    assert isinstance(killed, HandlerError) and "ProcessDied" in str(killed)
    assert [type(each).__name__ for each in (*served, after)] == ["Served"] * 11
    assert {noted for key in innocents for noted in stage.journal.of(key)} == {"attempt-1"}
    (letter,) = await stage.outside.read(stage.topic("rogue.dead"))
    assert letter.key == b"killer"


async def test_a_killing_message_is_found_deep_in_a_backlog_without_trying_each_suspect_alone(stage):
    process = await stage.spawn(ROGUES)
    await call(stage, Serve(), "warm")
    await asyncio.to_thread(process.stop)
    keys = [*keys_on(0, 150), *keys_on(1, 150)]
    sent = [(key, "kills" if (key, place) == (keys[100], 2) else "") for place in range(4) for key in keys]
    work = asyncio.gather(*(call(stage, Serve(how=how), key) for key, how in sent), return_exceptions=True)

    async def are_sent():
        return len(await stage.outside.read(stage.topic("rogue.commands"))) > len(sent)

    await until_async(are_sent, PATIENCE)
    process.start()
    assert await supervise(process, work) <= 6
    failed = {each: answer for each, answer in zip(sent, work.result(), strict=True) if isinstance(answer, Exception)}
    assert list(failed) == [(keys[100], "kills")] and "ProcessDied" in str(failed[keys[100], "kills"])
    assert process.output.count("so it now runs alone") < 60


async def test_a_step_that_kills_its_process_is_retried_by_its_saga_and_then_compensated(stage):
    process = await stage.spawn(ROGUES)
    work = asyncio.ensure_future((await stage.bus.start(Go(how="kills"), "run")).result(PATIENCE))
    assert await supervise(process, work) == 4
    assert (work.result().status, work.result().cause.kind) == ("compensated", "error")
    assert stage.journal.of("run") == ["attempt-1"] * 3 + ["attempt-2", "undone"]


async def test_a_partition_moves_although_a_thread_of_its_old_owner_never_ends(stage):
    old = await stage.spawn(ROGUES, TEST_HANGS=1, TEST_DRAIN_MS=1000)
    hung = [call(stage, ServeInThread(how="hangs"), key) for key in KEYS]
    await until_async(lambda: len(stage.journal.who("attempt-1")) == 2)
    new = await stage.spawn(ROGUES)
    (moved,), (stayed,) = await asyncio.wait(hung, return_when=asyncio.FIRST_COMPLETED)
    assert moved.result().pid == new.pid
    others = await asyncio.gather(*(call(stage, Serve(), keys_on(partition, 2)[1]) for partition in (0, 1)))
    assert {answer.pid for answer in others} == {old.pid, new.pid}
    assert "cannot be stopped" in old.output
    stage.journal.open("go")
    assert (await stayed).pid == old.pid


async def test_sigterm_gives_up_an_idle_partition_while_another_still_drains(stage):
    processes = await two_processes(stage)
    slow = call(stage, Serve(), KEYS[0])
    pid = (await slow).pid
    leaving, staying = sorted(processes, key=lambda process: process.pid != pid)
    assert await asyncio.to_thread(staying.stop) == 0
    await until_async(lambda: owned(leaving) == 2, PATIENCE)
    slow = call(stage, Serve(how="waits"), KEYS[0])
    await until_async(lambda: len(stage.journal.of(KEYS[0])) == 2)
    leaving.signal(signal.SIGTERM)
    await until_async(lambda: leaving.metric("sagabus_partition_stalled", partition="0", reason="draining"))
    staying.start()
    assert (await call(stage, Serve(), KEYS[1])).pid == staying.pid
    assert not slow.done()
    stage.journal.open("go")
    assert (await slow).pid == leaving.pid
    assert await asyncio.to_thread(leaving.wait) == 0


async def test_slow_blocks_of_one_participant_hold_up_no_other(stage):
    await stage.spawn(ROGUES)
    slow = [call(stage, Render(gate="go"), f"report-{number}") for number in range(40)]
    await until_async(lambda: len(stage.journal.who("rendering")) == 40)
    await call(stage, Serve(how="runs a block"), "run")
    stage.journal.open("go")
    await asyncio.gather(*slow)


async def test_whatever_a_thread_raises_is_an_error_and_its_key_goes_on(stage):
    process = await stage.spawn(ROGUES)
    for how, said in (("exits", "SystemExit"), ("exhausts an iterator", "StopIteration"), ("interrupts", "Keyboard")):
        with pytest.raises(HandlerError, match=said):
            await call(stage, ServeInThread(how=how), "run")
    assert (await call(stage, ServeInThread(), "run")).pid == process.pid
