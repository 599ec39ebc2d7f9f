from sagabus import Command, Event, Fail, Participant, Retry, Saga


class Trip(Command, type="trip.start"):
    trouble: str = ""


class Hold(Command, type="agent.hold"): ...


class Free(Command, type="agent.free"): ...


class Paid(Event, type="agent.paid"): ...


class Pay(Command[Paid], type="agent.pay"):
    trouble: str


def hold() -> Hold:
    return Hold()


def free() -> Free:
    return Free()


def pay(start: Trip) -> Pay:
    return Pay(trouble=start.trouble)


trip = Saga("trip", version="1.0.0", start=Trip)
trip.step(hold, compensate=free)
trip.step(pay, read_only=True, retry=Retry.constant(1))

agent, mail = Participant("agent"), Participant("mail")


@agent.handle
def keep(command: Hold | Free) -> None: ...


@agent.handle
async def take(command: Pay) -> Paid:
    if command.trouble:
        raise Fail("no") if command.trouble == "failure" else ValueError("oops")
    return Paid()


@mail.on
async def thank(event: Paid) -> None: ...
