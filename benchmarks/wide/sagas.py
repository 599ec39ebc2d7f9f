from collections.abc import Callable

from benchmarks.wide import shapes as m
from sagabus import Saga

shape = m.Shape.chosen()


def undo() -> m.Undo:
    return m.Undo()


def items(start: m.Start) -> list[m.Work]:
    return [m.Work(fails=start.fails and n == shape.fan_out - 1, text=start.text) for n in range(shape.fan_out)]


def step(last: bool) -> Callable[..., m.Work]:
    def plain(start: m.Start) -> m.Work:
        return m.Work(fails=last and start.fails, text=start.text)

    def keyed(start: m.Start) -> m.KeyedWork:
        return m.KeyedWork(fails=last and start.fails, text=start.text, account=str(start.number * (start.number % 2)))

    return keyed if shape.skewed else plain


def build(number: int) -> Saga:
    start = m.Asked if shape.choreography else m.start_of(number)
    saga = Saga(f"wide{number}", version="1.0.0", start=start, retention=shape.retention)
    if shape.choreography:
        saga.wait(m.First, compensate=undo)
        saga.wait(m.Second, compensate=undo)
        saga.wait(m.Third, fails_on=m.Refused)
    elif shape.fan_out:
        saga.step(items, compensate=undo)
    else:
        for index in range(shape.steps):
            saga.step(step(last=index == shape.steps - 1), compensate=undo, name=f"step{index}")
    return saga


globals().update({f"saga{number}": build(number) for number in range(shape.sagas)})
