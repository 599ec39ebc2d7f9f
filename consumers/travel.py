"""The airline and the hotels. They need no database: each flight and each hotel is a key with its own `ctx.state`.

That state commits with the answer, so the handlers are `atomic`, and a compensation runs only after a success.
"""

from pydantic import BaseModel

from sagabus import Context, Participant
from schemas.flights import FlightFull, FreeSeats, HoldSeats, IssueTicket, SeatsHeld, TicketIssued, VoidTicket
from schemas.hotels import BookRoom, CancelRoom, HotelFull, RoomBooked


class Flight(BaseModel):
    free_seats: int = 180
    issued: int = 0
    tickets: dict[str, str] = {}


class Hotel(BaseModel):
    free_rooms: int = 2


flights = Participant("flights", state=Flight)
hotels = Participant("hotels", state=Hotel)


@flights.handle(atomic=True)
async def hold_seats(command: HoldSeats, ctx: Context) -> SeatsHeld | FlightFull:
    if command.seats > ctx.state.free_seats:
        return FlightFull(reason=f"{command.flight} has {ctx.state.free_seats} seats left.")
    ctx.state.free_seats -= command.seats
    return SeatsHeld(seats=command.seats)


@flights.handle(atomic=True)
async def free_seats(command: FreeSeats, held: SeatsHeld, ctx: Context) -> None:
    ctx.state.free_seats += held.seats


@flights.handle(atomic=True)
async def issue_ticket(command: IssueTicket, ctx: Context) -> TicketIssued:
    ctx.state.issued += 1
    number = f"{command.flight}-{ctx.state.issued}"
    ctx.state.tickets[number] = command.passenger
    return TicketIssued(number=number)


@flights.handle(atomic=True)
async def void_ticket(command: VoidTicket, ticket: TicketIssued, ctx: Context) -> None:
    del ctx.state.tickets[ticket.number]


@hotels.handle(atomic=True)
async def book_room(command: BookRoom, ctx: Context) -> RoomBooked | HotelFull:
    if not ctx.state.free_rooms:
        return HotelFull(reason=f"{command.hotel} has no room left.")
    ctx.state.free_rooms -= 1
    return RoomBooked(hotel=command.hotel)


@hotels.handle(atomic=True)
async def cancel_room(command: CancelRoom, booked: RoomBooked, ctx: Context) -> None:
    ctx.state.free_rooms += 1
