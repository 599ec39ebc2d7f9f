from benchmarks.order.messages import CancelShipment, CannotShip, Ship, ShipmentCancelled, Shipped
from sagabus import Participant

shipping = Participant("shipping")


@shipping.handle
async def ship(command: Ship) -> Shipped | CannotShip:
    if not command.order.shippable:
        return CannotShip(reason="cannot ship")
    return Shipped(did="ship", order_id=command.order.order_id)


@shipping.handle
async def cancel_shipment(command: CancelShipment, original: Shipped | None) -> ShipmentCancelled:
    return ShipmentCancelled(did="cancel_shipment", order_id=command.order.order_id)
