import pytest

from sagabus.engine.invariants import check
from sagabus.tracker import Tracker
from tests.cases.kit import Desk, Go, Scene


@pytest.fixture(autouse=True)
def invariants(monkeypatch):
    """Every run is checked after every input. A tracker would survive an exception, so what is found is kept."""
    broken = []
    monkeypatch.setattr(Tracker, "after_input", staticmethod(lambda saga, run: broken.extend(check(run))))
    yield
    assert broken == []


@pytest.fixture
def play(sandbox):
    """`play(saga, b=NO)` starts one run against a desk with these scripts."""

    def play(*definitions, start=None, partitions=1, **scripts):
        desk = Desk(**scripts)
        return Scene(sandbox(*definitions, desk.participant, partitions=partitions), desk, start or Go())

    return play


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def serve(sandbox, request):
    """As `play`, but it starts no run, and gives the sandbox. That has the `desk`."""

    def serve(*sagas, **scripts):
        desk = Desk(**scripts)
        box = sandbox(*sagas, desk.participant, partitions=request.param)
        box.desk = desk
        return box

    return serve
