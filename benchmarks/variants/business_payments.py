"""The other side of the steps that `business_saga` adds."""

import os

from benchmarks.order import payments as plain
from benchmarks.order.messages import Charge, Charged
from benchmarks.variants.messages import Captured, Screen, Screened
from sagabus import Context, Participant

payments = Participant("payments")


async def charge(command: Charge, ctx: Context) -> Charged:
    ctx.emit(Captured(payment_id=f"payment-{command.order.order_id}"))
    return await plain.charge(command)


payments.handle(charge if {"wait", "correlated"} & {*os.environ["ADDED"].split()} else plain.charge)
payments.handle(plain.refund)


@payments.handle
async def screen(command: Screen) -> Screened:
    return Screened(did="screen", order_id=command.order.order_id)
