"""A saga with branches: flight and hotel at once, a fallback hotel, a ticket for each passenger, and an approval."""

from datetime import timedelta

from sagabus import START, Saga, any_of
from schemas.flights import FreeSeats, HoldSeats, IssueTicket, TicketIssued, VoidTicket
from schemas.hotels import BookRoom, CancelRoom
from schemas.trip import BookTrip, TripApproved, TripRejected


def hold_seats(trip: BookTrip) -> HoldSeats:
    return HoldSeats(flight=trip.flight, seats=len(trip.passengers))


def free_seats(trip: BookTrip) -> FreeSeats:
    return FreeSeats(flight=trip.flight)


def book_hotel(trip: BookTrip) -> BookRoom:
    return BookRoom(hotel=trip.hotel)


def book_fallback(trip: BookTrip) -> BookRoom:
    return BookRoom(hotel=trip.fallback_hotel)


def cancel_room(booking: BookRoom) -> CancelRoom:
    return CancelRoom(hotel=booking.hotel)


def issue_tickets(trip: BookTrip) -> list[IssueTicket]:
    return [IssueTicket(flight=trip.flight, passenger=passenger) for passenger in trip.passengers]


def void_ticket(ticket: IssueTicket) -> VoidTicket:
    return VoidTicket(flight=ticket.flight)


def ticket_numbers(tickets: list[TicketIssued]) -> list[str]:
    return [ticket.number for ticket in tickets]


trip = Saga("trip", version="1.0.0", start=BookTrip, overdue_after=timedelta(hours=1))
flight = trip.step(hold_seats, compensate=free_seats)
hotel = trip.step(book_hotel, compensate=cancel_room, after=START)
fallback = trip.step(book_fallback, compensate=cancel_room, after=hotel.failed)
trip.step(issue_tickets, compensate=void_ticket, after=[flight, any_of(hotel, fallback)])
trip.wait(TripApproved, fails_on=TripRejected, name="approval", timeout=timedelta(days=2))
trip.result(ticket_numbers)
