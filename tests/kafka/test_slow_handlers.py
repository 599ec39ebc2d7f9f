"""Handlers that outlast a session timeout, a step's timeout, or their process's hold on the partition."""

import asyncio
import signal

import pytest

from tests.kafka.services import Begin, Count, CountInThread, CountOnLoop, Total, counter, one_step
from tests.kafka.stage import COUNTER, KEYS, PATIENCE, SESSION_TIMEOUT, keys_on
from tests.support import until_async
from tests.support.outside import header

both_kinds = pytest.mark.parametrize("command", [Count, CountInThread], ids=["async", "blocking"])


async def at_the_gate(stage, command, keys=KEYS):
    calls = asyncio.gather(*(stage.bus.call(command(gate="go"), key, timeout=PATIENCE) for key in keys))
    await until_async(lambda: stage.journal.who("began") == sorted(keys), PATIENCE)
    return calls


async def assert_ran_once(stage, calls):
    assert [answer.total for answer in await calls] == [1, 1]
    assert await stage.count(*KEYS) == [2, 2]
    assert [stage.journal.of(key) for key in KEYS] == [["began", "done"] * 2] * 2


async def test_handlers_slower_than_the_session_timeout_run_once_while_other_keys_go_on(stage):
    app, (one, two, other) = await stage.start(counter), keys_on(0, 3)
    slow = [stage.bus.call(Count(gate="go"), one), stage.bus.call(CountInThread(gate="go"), two)]
    calls = asyncio.gather(*slow)
    await until_async(lambda: len(stage.journal.who("began")) == 2)
    for total in range(1, 5):
        await asyncio.sleep(SESSION_TIMEOUT / 2)
        assert await stage.count(other) == [total]
    assert app.app.ready and not calls.done()
    stage.journal.open("go")
    assert [answer.total for answer in await calls] == [1, 1]
    assert stage.journal.of(one) == stage.journal.of(two) == ["began", "done"]
    assert app.metric("sagabus_partition_restarts_total") == 0


async def test_an_async_handler_that_blocks_the_loop_past_the_session_timeout_still_answers(stage):
    await stage.spawn(COUNTER)
    answer = await stage.bus.call(CountOnLoop(seconds=SESSION_TIMEOUT + 1.5), KEYS[0], timeout=40)
    assert answer.total == 1
    assert await stage.count(KEYS[0]) == [2]


@both_kinds
async def test_sigterm_lets_a_slow_handler_finish_and_it_is_not_run_again(stage, command):
    process = await stage.spawn(COUNTER)
    calls = await at_the_gate(stage, command)
    process.signal(signal.SIGTERM)
    await until_async(lambda: not process.ready())
    stage.journal.open("go")
    assert await asyncio.to_thread(process.wait) == 0
    assert "Traceback" not in process.output
    await stage.start(counter)
    await assert_ran_once(stage, calls)


@both_kinds
async def test_a_handover_waits_for_a_slow_handler_even_past_the_session_timeout(stage, command):
    await stage.start(counter)
    calls = await at_the_gate(stage, command)
    newcomer = stage.launch(counter, disk="other")
    await until_async(lambda: "waits for the owner to hand" in "".join(newcomer.app.troubles()), PATIENCE)
    await asyncio.sleep(SESSION_TIMEOUT + 1)
    assert (newcomer.metric("sagabus_partitions_owned"), newcomer.app.ready) == (0, False)
    stage.journal.open("go")
    await newcomer.owning(1)
    await assert_ran_once(stage, calls)


async def test_a_handler_cut_short_by_kill_9_is_run_again_and_answers_once(stage):
    process = await stage.spawn(COUNTER)
    calls = await at_the_gate(stage, Count)
    process.kill()
    stage.journal.open("go")
    await stage.start(counter)
    assert [answer.total for answer in await calls] == [1, 1]
    assert [stage.journal.of(key) for key in KEYS] == [["began", "began", "done"]] * 2
    assert len(await stage.outside.read(stage.topic("counter.events"))) == 2


async def test_an_owner_that_wakes_after_losing_its_partitions_commits_nothing(stage):
    zombie = await stage.spawn(COUNTER)
    calls = await at_the_gate(stage, Count)
    zombie.signal(signal.SIGSTOP)
    stage.journal.open("go")
    successor = await stage.start(counter)
    await calls
    assert await stage.count(*KEYS) == [2, 2]
    zombie.signal(signal.SIGCONT)
    await successor.owning(1)
    assert await stage.count(*KEYS) == [3, 3]
    answers = await stage.outside.read(stage.topic("counter.events"))
    assert len({header(answer, "ce_transactionid") for answer in answers}) == len(answers) == 6


class TestAHandlerSlowerThanItsStepsTimeout:
    """Wherever the handler is when the time is up, its net effect is zero."""

    async def timed_out(self, stage, begin):
        run = await stage.bus.start(begin, "run")

        async def rolling_back():
            return (await run.status(PATIENCE)).status != "running"

        await until_async(rolling_back)
        return run

    async def assert_no_effect(self, stage, run, calls):
        outcome = await run.result(PATIENCE)
        assert (outcome.status, outcome.cause.kind) == ("compensated", "timeout")
        assert stage.journal.of("run") == calls
        assert (await stage.bus.state("counter", "run", Total)).total == 0

    async def test_that_had_not_begun(self, stage):
        await stage.start(one_step(timeout=1))
        run = await self.timed_out(stage, Begin())
        await stage.start(counter)
        await self.assert_no_effect(stage, run, ["voided"])

    @pytest.mark.parametrize("in_thread", [False, True], ids=["async", "blocking"])
    async def test_that_was_running(self, stage, in_thread):
        await stage.start(one_step(timeout=2), counter)
        run = await self.timed_out(stage, Begin(gate="go", in_thread=in_thread))
        await stage.count(*KEYS)  # behind the compensation, so that has been read
        assert stage.journal.of("run") == ["began"]
        stage.journal.open("go")
        await self.assert_no_effect(stage, run, ["began", "done", "undone"])

    async def test_that_had_finished_but_whose_answer_never_arrived(self, stage):
        participant, tracker = await stage.start(counter), await stage.start(one_step(timeout=2))
        run = await stage.bus.start(Begin(gate="go"), "run")
        await until_async(lambda: stage.journal.of("run"))
        await tracker.stop()
        stage.journal.open("go")
        await participant.stop()
        await stage.outside.truncate(stage.topic("counter.events"))
        await stage.start(one_step(timeout=2), counter)
        await self.assert_no_effect(stage, run, ["began", "done", "undone"])
