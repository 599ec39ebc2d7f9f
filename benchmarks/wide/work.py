from benchmarks.wide import shapes as m
from sagabus import Participant

shape = m.Shape.chosen()
work = Participant("work", retention=shape.retention)


@work.handle
async def do(command: m.Work | m.KeyedWork) -> m.Worked | m.Refused:
    return m.Refused() if command.fails else m.Worked()


@work.handle
async def undo(command: m.Undo) -> None:
    pass


if shape.choreography:

    @work.on
    async def first(event: m.Asked) -> m.First:
        return m.First(**dict(event))

    @work.on
    async def second(event: m.First) -> m.Second:
        return m.Second(**dict(event))

    @work.on
    async def third(event: m.Second) -> m.Third | m.Refused:
        return m.Refused() if event.fails else m.Third(**dict(event))
