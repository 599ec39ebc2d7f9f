from pydantic import Field

from sagabus import Command, Event


class BookTrip(Command, type="trip.book"):
    flight: str = Field(min_length=1)
    hotel: str = Field(min_length=1)
    fallback_hotel: str = Field(min_length=1)
    passengers: list[str] = Field(min_length=1)


class TripApproved(Event, type="trip.approved"):
    by: str


class TripRejected(Event, type="trip.rejected"):
    reason: str
