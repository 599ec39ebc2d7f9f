from pydantic import BaseModel

from benchmarks.order import messages as m
from sagabus import Command, Event


class Reserve(m.Reserve, type="stock.reserve", key="sku"):
    sku: str


class Release(m.Release, type="stock.release", key="sku"):
    sku: str


class Shelf(BaseModel):
    reserved: int = 0


class Screened(m.Did, type="payments.screened"): ...


class Screen(Command[Screened], type="payments.screen"):
    order: m.Order


class Captured(Event, type="payments.captured"):
    payment_id: str
