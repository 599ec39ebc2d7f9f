"""A saga, and a participant that refuses each parcel until a file in the folder $POST mends its route."""

import os
from pathlib import Path

from sagabus import Command, Participant, Retry, Saga


class Order(Command, type="errand.order"): ...


class Deliver(Command, type="post.deliver"):
    route: str = ""


def deliver() -> Deliver:
    return Deliver()


errand = Saga("errand", version="1.0.0", start=Order)
errand.step(deliver)

post = Participant("post", retry=Retry.none())


@post.handle
async def on_deliver(command: Deliver) -> None:
    if not Path(os.environ["POST"], command.route).exists():
        raise OSError(f"no van on the road to {command.route}")
