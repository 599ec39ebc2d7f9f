from sagabus import Command, Event, Failure


class SeatsHeld(Event, type="flights.seats-held"):
    seats: int


class FlightFull(Failure, type="flights.full"):
    reason: str


class HoldSeats(Command[SeatsHeld | FlightFull], type="flights.hold", key="flight"):
    flight: str
    seats: int


class FreeSeats(Command, type="flights.free", key="flight"):
    flight: str


class TicketIssued(Event, type="flights.ticket-issued"):
    number: str


class IssueTicket(Command[TicketIssued], type="flights.issue-ticket", key="flight"):
    flight: str
    passenger: str


class VoidTicket(Command, type="flights.void-ticket", key="flight"):
    flight: str
