"""A saga and a participant for the clients' tests."""

from pydantic import BaseModel

from sagabus import Command, Context, Event, Fail, Failure, Participant, Retry, Saga


class Total(BaseModel):
    sum: int = 0


class Added(Event, type="desk.added"):
    sum: int


class Negative(Failure, type="desk.negative"): ...


class Go(Event, type="desk.go"): ...


class Add(Command[Added | Negative], type="desk.add", key="name"):
    name: str
    amount: int = 1


class Begin(Command, type="job.begin"):
    name: str
    waits: bool = False


desk = Participant("desk", state=Total, retry=Retry.none())


@desk.handle(atomic=True)
async def add_up(command: Add, ctx: Context) -> Added | Negative:
    if command.amount == 0:
        raise Fail("nothing to add") if command.name == "fail" else ValueError("oops")
    ctx.state.sum += command.amount
    return Negative() if ctx.state.sum < 0 else Added(sum=ctx.state.sum)


def add(begin: Begin) -> Add:
    return Add(name=begin.name)


def waits(begin: Begin) -> bool:
    return begin.waits


def total(added: Added) -> int:
    return added.sum


job = Saga("job", version="1.0.0", start=Begin)
job.step(add, read_only=True)
job.wait(Go, when=waits)
job.result(total)
