"""Sagas in which a wrong repair costs money. Files in the folder $BANK steer their participant, and record its work."""

import asyncio
import os
from pathlib import Path
from typing import Literal

from sagabus import Command, Context, Event, Failure, Participant, Retry, Saga


class Order(Command, type="order.place"):
    sticks_at: Literal["charge", "ship", "refund"] = "refund"


class Lost(Failure, type="bank.lost"): ...


class Charge(Command, type="bank.charge"):
    hangs: bool


class Refund(Command, type="bank.refund"): ...


class Ship(Command[Lost], type="bank.ship"):
    errs: bool


class Funded(Event, type="bank.funded"): ...


class Fund(Command[Funded], type="bank.fund"):
    errs: bool


class Wire(Command, type="bank.wire"): ...


def file(name):
    return Path(os.environ["BANK"], name)


bank = Participant("bank", retry=Retry.none())


@bank.handle
async def on_charge(command: Charge, ctx: Context) -> None:
    if command.hangs:
        while not file(f"{ctx.process_id}.times-out").exists():
            await asyncio.sleep(0.01)
        raise TimeoutError("the gateway timed out")


@bank.handle
async def on_refund(command: Refund, ctx: Context) -> None:
    if not file(f"{ctx.process_id}.mended").exists():
        raise ConnectionError("the gateway answered 503")
    file(f"{ctx.process_id}.refunded").touch()


@bank.handle
async def on_ship(command: Ship) -> Lost:
    if command.errs:
        raise ConnectionError("the carrier hung up")
    return Lost()


@bank.handle
async def on_fund(command: Fund) -> Funded:
    if command.errs:
        raise ConnectionError("the clearing house hung up")
    return Funded()


@bank.handle
async def on_wire(command: Wire) -> None:
    pass


def charge(order: Order) -> Charge:
    return Charge(hangs=order.sticks_at == "charge")


def refund() -> Refund:
    return Refund()


def ship(order: Order) -> Ship:
    return Ship(errs=order.sticks_at == "ship")


order = Saga("order", version="1.0.0", start=Order, retry=Retry.none(), overdue_after=3600)
order.step(charge, compensate=refund, compensation_retry=Retry.constant(0))
order.step(ship, pivot=True)


class Pay(Command, type="payout.pay"): ...


class Approved(Event, type="payout.approved"): ...


def wire() -> Wire:
    return Wire()


payout = Saga("payout", version="1.0.0", start=Pay, overdue_after=3600)
payout.wait(Funded, name="funding")
payout.wait(Approved, name="approval")
payout.step(wire, pivot=True)
