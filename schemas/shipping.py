from sagabus import Command, Event, Failure
from schemas.returns import Return


class OrderShipped(Event, type="shipping.shipped"):
    tracking: str


class CannotShip(Failure, type="shipping.refused"):
    reason: str


class ShipOrder(Command[OrderShipped | CannotShip], type="shipping.ship"):
    order_id: str
    charge_id: str
    country: str


class ParcelReceived(Return, type="shipping.parcel-received"): ...


class ParcelRejected(Failure, type="shipping.parcel-rejected"):
    reason: str


class ParcelSentBack(Event, type="shipping.sent-back"): ...


class SendBack(Command[ParcelSentBack], type="shipping.send-back"):
    order_id: str
