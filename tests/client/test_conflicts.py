"""A client that has waited long asks again, and must not take the other run's outcome for its own."""

import pytest

from sagabus import Conflict
from sagabus.testing import Sandbox
from tests.client.desk import Begin, desk, job


@pytest.fixture
def box():
    with Sandbox(job, desk) as box:
        box.result(box.start(Begin(name="first"), "p"))
        yield box


def test_a_delayed_start(box):
    with pytest.raises(Conflict):
        box.wait(box.start(Begin(name="second"), "p", delay=600).result())


def test_a_start_while_the_tracker_is_down(box):
    box.deploy()
    run = box.start(Begin(name="second"), "p")
    with pytest.raises(TimeoutError):
        box.wait(run.result(600))
    box.deploy(job, desk)
    with pytest.raises(Conflict):
        box.wait(run.result())
