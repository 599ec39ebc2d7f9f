from decimal import Decimal

from consumers.checkout import checkout
from sagabus.testing import Sandbox
from schemas.checkout import PlaceOrder
from schemas.payments import CardCharged, CardRefunded, ChargeCard, RefundCard
from schemas.shipping import CannotShip, ShipOrder
from schemas.stock import ReleaseStock, ReserveStock, StockReleased, StockReserved


def test_an_order_that_cannot_ship_is_refunded_and_then_released() -> None:
    with Sandbox(checkout) as box:
        run = box.start(PlaceOrder(order_id="17", sku="teapot", amount=Decimal("24.90"), country="AQ"))
        box.expect(ReserveStock).answer(StockReserved())
        box.expect(ChargeCard).answer(CardCharged(charge_id="ch-1"))
        box.expect(ShipOrder).answer(CannotShip(reason="No carrier goes there."))

        box.expect(RefundCard).answer(CardRefunded())
        box.expect(ReleaseStock).answer(StockReleased())
        assert box.result(run).status == "compensated"
