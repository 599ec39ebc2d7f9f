"""What a workload is made of, and its messages."""

import json
import os
from dataclasses import dataclass
from functools import cache

from pydantic import create_model

from sagabus import Command, Event, Failure


@dataclass(frozen=True)
class Shape:
    runs: int
    in_flight: int = 2000
    steps: int = 3
    payload: int = 100
    """Bytes in the start and in each command."""
    failing: float = 0
    """The share of runs whose last step, or last item, fails."""
    fan_out: int = 0
    choreography: bool = False
    skewed: bool = False
    """Half of all commands have one routing key."""
    sagas: int = 1
    retention: float = 7 * 86400

    @classmethod
    def chosen(cls) -> Shape:
        return cls(**json.loads(os.environ["SHAPE"]))

    def fails(self, number: int) -> bool:
        return int((number + 1) * self.failing) > int(number * self.failing)


class Start(Command):
    number: int
    fails: bool
    text: str


@cache
def start_of(saga: int) -> type[Start]:
    return create_model("Start", __base__=Start, __cls_kwargs__={"type": f"wide{saga}.start"})


class Worked(Event, type="work.worked"): ...


class Refused(Failure, type="work.refused"): ...


class Work(Command[Worked | Refused], type="work.do"):
    fails: bool
    text: str


class KeyedWork(Work, type="work.do-keyed", key="account"):
    account: str


class Undo(Command, type="work.undo"): ...


class Asked(Event, type="wide0.asked"):
    number: int
    fails: bool
    text: str


class First(Asked, type="work.first"): ...


class Second(Asked, type="work.second"): ...


class Third(Asked, type="work.third"): ...
