"""The runs that `sagabus dev consumers --load N` makes, and its check of the ledgers afterwards."""

import random
import secrets
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from decimal import Decimal

from consumers.ledger import Ledger
from sagabus import Outcome
from schemas.checkout import PlaceOrder
from schemas.returns import ReturnRequested

Start = PlaceOrder | ReturnRequested

# One of these in a start makes stock, payments or shipping say no.
FLAWS: list[dict[str, object]] = [{"country": "AQ"}, {"sku": "samovar"}, {"amount": Decimal("2500.00")}]


def starts(count: int) -> dict[str, Start]:
    """By ProcessId. Every fourth is a return, and every seventh has a flaw."""
    chance, batch, made = random.Random(0), secrets.token_hex(3), dict[str, Start]()
    for number in range(1, count + 1):
        fields = {
            "order_id": f"{batch}-{number}",
            "sku": chance.choice(["kettle", "mug", "teapot"]),
            "quantity": chance.randint(1, 3),
            "amount": Decimal(chance.randint(500, 20_000)).scaleb(-2),
            "country": chance.choice(["DE", "FR", "GB", "JP", "US"]),
            **(FLAWS[(number // 7 - 1) % len(FLAWS)] if number % 7 == 0 else {}),
        }
        if number % 4:
            made[f"order-{batch}-{number}"] = PlaceOrder.model_validate(fields)
        else:
            made[f"return-{batch}-{number}"] = ReturnRequested.model_validate(fields)
    return made


def check(starts: Mapping[str, Start], outcomes: Mapping[str, Outcome]) -> str:
    """Every effect of a completed run stands, once, and none of a compensated run. Raises `AssertionError`."""
    completed = [id for id in starts if outcomes[id].status == "completed"]
    for service in "stock", "payments", "shipping":
        with closing(Ledger(service)) as ledger:
            found = Counter(entry for entry in ledger.standing() if entry[0] in starts)
        wanted = Counter((id, *effects(starts[id])[service]) for id in completed)
        if found != wanted:
            raise AssertionError(
                f"The ledger of {service} does not balance. "
                f"Missing: {list(wanted - found)[:5]}. Surplus: {list(found - wanted)[:5]}."
            )
    return (
        f"The ledgers balance: stock, payments and shipping each hold one entry for each of the {len(completed):,} "
        f"completed runs, and none for the other {len(starts) - len(completed):,}."
    )


def effects(start: Start) -> dict[str, tuple[str, int]]:
    """The account and amount that a completed run leaves in each service's ledger."""
    cents = int(start.amount * 100)
    if isinstance(start, PlaceOrder):
        return {"stock": (start.sku, -start.quantity), "payments": ("sales", cents), "shipping": ("sent", 1)}
    return {"stock": (start.sku, start.quantity), "payments": ("credits", -cents), "shipping": ("received", 1)}
