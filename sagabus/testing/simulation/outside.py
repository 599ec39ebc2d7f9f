"""Everyone who is no participant: callers who start runs, and senders of the events that runs wait for."""

from functools import partial

from sagabus.client import Client
from sagabus.client.records import Draft
from sagabus.engine.parts import START
from sagabus.engine.run import RunState
from sagabus.log.memory import MemoryLog
from sagabus.plan.nodes import Node, Plan
from sagabus.settings import Settings
from sagabus.testing.simulation.examples import known_to
from sagabus.testing.simulation.timetable import Timetable
from sagabus.testing.simulation.world import LONG, NAMESPACE, Effect, World
from sagabus.wire import headers as h
from sagabus.wire.codec import encode
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.routing import key_hash

_SETTINGS = {count: Settings.model_construct(namespace=NAMESPACE, partitions=count) for count in (1, 2)}
# Runs that contend begin together, or one while another is at work, or after its end.
_STAGGERS = (0, 0, 0, 3, LONG / 2)


class Outside:
    def __init__(self, world: World) -> None:
        self.started: list[tuple[Plan, str, Message]] = []
        self._world = world
        self.client = Client(_SETTINGS[world.partitions], log=MemoryLog(world.cluster))
        self.timetable = Timetable(world, self.client)
        self._seen: set[tuple[str, ...]] = set()
        world.run_changed.append(self._look_at)

    def start_runs(self) -> None:
        world, choices = self._world, self._world.choices
        count = choices.random.choice((2, 2, 3, 4) if world.cast.contends else (1, 1, 1, 2)) if choices.random else 1
        if world.cast.contends:
            choices.spread_over(count)
        for number in range(count):
            plan, start = choices.pick(world.cast.starts)
            process_id = f"run-{number + 1}"
            self.started.append((plan, process_id, start))
            if world.may_put_off and self.timetable.delay(plan, process_id, start):
                continue
            send = partial(self.client.publish, start, process_id, idempotency_key="start")
            if after := choices.pick(_STAGGERS) if number and world.cast.contends else 0:
                world.allow_recovery(after)
            world.later(after, send)
            if choices.choose((False, True), 0.3):
                world.trouble(f"{process_id} is started again", LONG)
                world.later(LONG / 4, send)
        if world.may_put_off:
            self.timetable.schedule(*choices.pick(world.cast.starts))

    def _look_at(self, saga: str, run: RunState) -> None:
        world, plan, name = self._world, self._world.cast.plans[saga], (saga, run.process_id)
        if run.find_item(START, 0) and self._is_new(*name):
            self._begin(plan, run)
        for pending in run.operations.values():
            if (
                pending.kind == "wait"
                and self._is_outside(node := plan.nodes[pending.step])
                and self._is_new(*name, node.name)
            ):
                cls, delay = world.event_for(node, pending.expires)
                # The ending comes after whatever there is to react to.
                world.later(delay + (node.name == plan.until), partial(self._signal, plan, run, node, cls))

    def _begin(self, plan: Plan, run: RunState) -> None:
        world = self._world
        answers = {cls for node in plan.nodes.values() if node.commands for cls in node.answers.values()}
        triggers = dict.fromkeys(cls for node in plan.nodes.values() for cls in node.triggers.values())
        for cls in triggers:
            if cls not in answers and cls not in world.cast.produced and cls is not plan.start:
                world.later(0, partial(self._signal, plan, run, None, cls))
        for node in plan.nodes.values():
            if (
                node.kind == "wait"
                and node.name != plan.until
                and self._is_outside(node)
                and world.choices.choose((False, True))
            ):
                self._seen.add((plan.name, run.process_id, node.name))
                world.trouble(f'What "{node.name}" waits for comes early')
                world.later(0, partial(self._signal, plan, run, node, node.successes[0]))

    async def _signal(self, plan: Plan, run: RunState, node: Node | None, cls: type[Message]) -> None:
        world, process_id, connection = self._world, run.process_id, self.client.connection
        event, id = world.cast.examples.one(cls, known_to(plan, run)), connection.next_id()
        if node and spec_of(cls).type not in node.failures:
            world.effects[id] = Effect(
                id, process_id, spec_of(cls).type, [(plan.name, node.name)], acted=world.next_act()
            )
        headers = h.cloud_event(connection.source, id, spec_of(cls).type, process_id, id)
        signal = Draft(plan.name, "commands", process_id.encode(), encode(event), headers)
        for _ in range(world.choices.choose((1, 2), 0.5)):
            await connection.sender.send(signal, world.place(key_hash(process_id.encode()) % world.partitions))
        world.allow_recovery()

    def _is_outside(self, node: Node) -> bool:
        return not node.key_field and self._world.cast.is_awaited_from_outside(node)

    def _is_new(self, *name: str) -> bool:
        new = name not in self._seen
        self._seen.add(name)
        return new
