"""A computed duration that is already past means now."""

from datetime import timedelta

import pytest

from sagabus import Context, Participant
from tests.cases.kit import Approved, Do, Go, Undo, job, step

past = pytest.mark.parametrize("ago", [-0.0001, -5, timedelta(days=-400)])


@past
def test_a_sleep_ends(play, ago):
    saga = job()
    saga.sleep(lambda: ago)
    step(saga, "a")
    assert play(saga).after(1).status == "completed"


@past
@pytest.mark.parametrize("kind", ["timeout", "deadline"])
def test_a_timeout_or_a_deadline_fires(play, ago, kind):
    saga = job(deadline=(lambda: ago) if kind == "deadline" else None)
    saga.wait(Approved, timeout=(lambda: ago) if kind == "timeout" else None)
    scene = play(saga)
    assert (scene.after(1).status, scene.end().cause.kind) == ("compensated", kind)


@past
def test_a_delay_holds_nothing_back(sandbox, ago):
    desk, ran = Participant("desk"), []

    @desk.on
    async def remind(event: Approved, ctx: Context) -> None:
        ctx.send(Undo(name="handler"), delay=ago)

    @desk.handle
    async def undo(command: Undo) -> None:
        ran.append(command.name)

    saga = job()
    step(saga, "a")
    box = sandbox(desk, saga)
    box.publish(Approved())
    box.wait(box.client.send(Undo(name="client"), delay=ago))
    box.start(Go(), delay=ago)
    assert (ran, len(box.sent(Do))) == (["handler", "client"], 1)
