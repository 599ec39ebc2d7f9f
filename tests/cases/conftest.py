import pytest

from tests.cases.kit import Desk, Go, Scene


@pytest.fixture
def play(sandbox):
    """`play(saga, b=NO)` starts one run against a desk with these scripts."""

    def play(*definitions, start=None, partitions=1, **scripts):
        desk = Desk(**scripts)
        return Scene(sandbox(*definitions, desk.participant, partitions=partitions), desk, start or Go())

    return play
