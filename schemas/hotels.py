from sagabus import Command, Event, Failure


class RoomBooked(Event, type="hotels.booked"):
    hotel: str


class HotelFull(Failure, type="hotels.full"):
    reason: str


class BookRoom(Command[RoomBooked | HotelFull], type="hotels.book", key="hotel"):
    hotel: str


class CancelRoom(Command, type="hotels.cancel", key="hotel"):
    hotel: str
