from pydantic import BaseModel

from benchmarks.order import messages as m


class Reserve(m.Reserve, type="stock.reserve", key="sku"):
    sku: str


class Release(m.Release, type="stock.release", key="sku"):
    sku: str


class Shelf(BaseModel):
    reserved: int = 0
