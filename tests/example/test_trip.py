import pytest

from consumers.travel import Flight, Hotel, flights, hotels
from consumers.trip import trip
from schemas.trip import BookTrip, TripApproved, TripRejected

TRIP = BookTrip(flight="XY1", hotel="Grand", fallback_hotel="Inn", passengers=["A", "B"])


@pytest.fixture
def box(sandbox):
    return sandbox(trip, flights, hotels)


def left(box):
    flight = box.wait(box.client.state("flights", "XY1", Flight))
    rooms = [box.wait(box.client.state("hotels", name, Hotel)).free_rooms for name in ("Grand", "Inn")]
    return flight.free_seats, len(flight.tickets), *rooms


def test_an_approved_trip_has_a_ticket_for_each_passenger(box):
    run = box.start(TRIP)
    assert box.status(run).steps == ["approval"]
    box.signal(run, TripApproved(by="finance"))
    assert box.result(run).result == ["XY1-1", "XY1-2"]
    assert left(box) == (178, 2, 1, 2)


def test_a_full_hotel_falls_back_and_a_rejection_undoes_the_fallback(box):
    *_, third = [box.start(TRIP) for _ in range(3)]
    assert left(box) == (174, 6, 0, 1)
    box.signal(third, TripRejected(reason="too dear"))
    assert box.result(third).status == "compensated"
    assert left(box) == (176, 4, 0, 2)


def test_two_full_hotels_free_the_seats(box):
    *_, fifth = [box.start(TRIP) for _ in range(5)]
    assert box.result(fifth).cause.step == "book_fallback"
    assert left(box) == (172, 8, 0, 0)


def test_a_trip_that_nobody_approves_is_undone(box):
    assert box.result(box.start(TRIP)).cause.kind == "timeout"
    assert left(box) == (180, 0, 2, 2)
