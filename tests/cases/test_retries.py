"""Retry policies, as the participant sees them on the clock."""

from itertools import pairwise

import pytest

from sagabus import Errored, Retry
from tests.cases.kit import (
    DAY,
    ERR,
    HOUR,
    NO,
    OK,
    THRICE,
    Denied,
    Do,
    chain,
    job,
    step,
)


def gaps(times):
    return [round(later - earlier, 3) for earlier, later in pairwise(times)]


def retried(play, policy, script=ERR):
    scene = play(chain("a", retry=policy), a=script)
    scene.end()
    return gaps(scene.times["a"])


@pytest.mark.parametrize(
    ("policy", "delays"),
    [
        (Retry.fibonacci(5, base=0.01), [0.01, 0.02, 0.03, 0.05, 0.08]),
        (Retry.constant(3, 1), [1, 1, 1]),
        (Retry.exponential(5, base=1, rate=3), [1, 3, 9, 27, 81]),
        (Retry.exponential(5, base=1, rate=3, cap=5), [1, 3, 5, 5, 5]),
        (Retry.exponential(4, base=1, rate=1.5), [1, 1.5, 2.25, 3.375]),
        (Retry.constant(0), []),
        (Retry.none(), []),
        (Retry.after([7, 0.5, 2 * DAY]), [7, 0.5, 2 * DAY]),
        (Retry.constant(100, 3, within=10), [3, 3, 3]),
    ],
)
def test_delays(play, policy, delays):
    assert retried(play, policy) == delays


def test_jitter_stays_within_its_bounds_and_the_cap(play):
    delays = retried(play, Retry.constant(40, 10, jitter=0.5, cap=12))
    assert len(delays) == 40
    assert 5 <= min(delays) < 9 < max(delays) <= 12


@pytest.mark.parametrize(
    ("options", "trouble", "retries"),
    [
        ({"on": [OSError]}, OSError(), 3),
        ({"on": [OSError]}, ConnectionError(), 3),
        ({"on": [OSError]}, ValueError(), 0),
        ({"never": [OSError]}, OSError(), 0),
        ({"never": [OSError]}, ValueError(), 3),
        ({"on": [OSError], "never": [PermissionError]}, PermissionError(), 0),
        ({}, NO, 0),
        ({"on": [Denied]}, NO, 3),
        ({"on": [Denied]}, ValueError(), 3),
        ({"when": lambda trouble: trouble == NO}, NO, 3),
        ({"when": lambda trouble: isinstance(trouble, Errored) and "503" in trouble.message}, OSError("503"), 3),
        ({"when": lambda trouble: isinstance(trouble, Errored) and "503" in trouble.message}, OSError("401"), 0),
    ],
)
def test_what_is_retried(play, options, trouble, retries):
    assert len(retried(play, Retry.constant(3, **options), trouble)) == retries


def test_an_error_keeps_the_transaction_and_a_failure_begins_another(play):
    saga = job()
    step(saga, "a", read_only=True, retry=Retry.constant(3, on=[Denied]))
    scene = play(saga, a=[ERR, NO, OK])
    scene.end()
    first, second, third = scene.box.sent(Do)
    assert first.transaction_id == second.transaction_id != third.transaction_id
    assert (first.attempt, second.attempt, third.attempt) == (1, 2, 1)


def test_the_defaults(play):
    scene = play(chain("a"), a=ERR, undo_a=ERR)
    assert scene.after(350).status == "stuck"
    assert gaps(scene.times["a"]) == pytest.approx([0.5, 1, 2, 4, 8, 16], rel=0.21)
    assert gaps(scene.times["undo_a"]) == pytest.approx([0.5, 1, 2, 4, 8, 16, 32, 60, 60, 60], rel=0.21)


def test_an_hour_of_authentication_errors_costs_tens_of_calls(play):
    scene = play(chain("ab"), b=NO, undo_a=PermissionError("401"))
    assert scene.after(HOUR).status == "stuck"
    assert 15 < len(scene.times["undo_a"]) < 30


def test_a_compensation_has_its_own_full_budget(play):
    scene = play(chain("ab", retry=THRICE), b=ERR, undo_b=[ERR] * 3 + [OK], undo_a=[ERR] * 3 + [OK])
    assert scene.end().status == "compensated"
    assert [len(scene.times[name]) for name in ("b", "undo_b", "undo_a")] == [4, 4, 4]


def test_a_steps_policies_beat_the_sagas(play):
    saga = job(retry=THRICE)
    step(saga, "a", retry=Retry.after([5]), compensation_retry=Retry.after([7, 9]))
    scene = play(saga, a=ERR, undo_a=[ERR, ERR, OK])
    scene.end()
    assert (scene.times["a"], scene.times["undo_a"]) == ([0, 5], [5, 12, 21])


@pytest.mark.parametrize("policy", [Retry.none(), Retry.constant(3, on=[TimeoutError])], ids=["none", "allow-list"])
def test_a_compensation_does_not_inherit_what_a_step_never_retries(play, policy):
    scene = play(chain("ab", retry=policy), b=NO, undo_a=[ERR, OK])
    assert scene.after(5).status == "compensated"


def test_a_retry_survives_a_crash(play):
    scene = play(chain("a", retry=Retry.after([100])), a=[ERR, OK])
    scene.box.advance(50)
    scene.box.crash()
    assert (scene.end().status, scene.times["a"]) == ("completed", [0, 100])


def test_a_predicate_that_raises_makes_the_run_stuck(play):
    scene = play(chain("a", retry=Retry.constant(3, when=lambda trouble: 1 / 0)), a=ERR)
    assert "`when` raised ZeroDivisionError" in scene.status.stuck
