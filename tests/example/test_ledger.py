import multiprocessing
from contextlib import closing
from types import SimpleNamespace

import pytest

from consumers.ledger import Ledger
from sagabus import Fail
from tests.support import until


def call(id):
    return SimpleNamespace(transaction_id=id, process_id="run", original=SimpleNamespace(transaction_id=id))


@pytest.fixture
def ledger():
    with closing(Ledger("test")) as ledger:
        yield ledger


def test_posting_and_voiding_again_change_nothing(ledger):
    assert [ledger.post(call(id), "a", -1, floor=-2) for id in "xyzy"] == [True, True, False, True]
    for _ in range(2):
        ledger.void(call("x"))
    assert (ledger.balances(), ledger.standing()) == ({"a": -1}, [("run", "a", -1)])


def test_a_call_that_comes_after_its_compensation_cannot_land(ledger):
    ledger.void(call("late"))
    with pytest.raises(Fail):
        ledger.post(call("late"), "a", 1)
    assert (ledger.balances(), ledger.standing()) == ({}, [])


def sell(count):
    ledger = Ledger("shared")
    for number in range(count):
        ledger.post(call(str(number)), "mug", -1, floor=-3000)


def test_processes_that_race_and_are_killed_neither_oversell_nor_repeat():
    sellers = [multiprocessing.get_context("spawn").Process(target=sell, args=(4000,)) for _ in range(3)]
    for seller in sellers:
        seller.start()
    with closing(Ledger("shared")) as ledger:
        until(ledger.balances, 120)
        sellers[0].kill()
        for seller in sellers:
            seller.join(120)
        assert [seller.exitcode for seller in sellers[1:]] == [0, 0]
        assert (ledger.balances(), len(ledger.standing())) == ({"mug": -3000}, 3000)
