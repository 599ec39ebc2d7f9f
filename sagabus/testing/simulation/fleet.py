"""All the processes of a schedule: what befalls their standbys, and what must hold when a partition changes hands."""

from collections.abc import Iterator, Sequence
from functools import partial

from sagabus.log.base import Record, TopicPartition
from sagabus.log.memory.cluster import Partition
from sagabus.testing.simulation.processes import Process, past_a_retention
from sagabus.testing.simulation.world import LONG, World
from sagabus.worker import checkpoint
from sagabus.worker.store import Stores

_CRASHES, _LOSES_ITS_OWNER = "crashes in its warm-up", "is warming up when the owner crashes"
_LAGS, _IS_DOWN = "falls behind until compaction has overtaken it", "is down until compaction has overtaken it"
_IS_MISLED = "reads from a deposed leader"
_WHILE_WARMING = ("", _CRASHES, _LOSES_ITS_OWNER, _LAGS, _IS_MISLED)
_WHILE_WARM = ("", _LAGS, _IS_DOWN, _IS_MISLED)
_OWNERS_FATES = ("", "crashes", "is restarted")
_MOMENT = 0.001


class Fleet:
    def __init__(self, world: World) -> None:
        self._world = world
        self._processes: list[Process] = []
        self._owners: dict[TopicPartition, Process] = {}
        """Who has last claimed each state partition."""
        self._troubled: dict[TopicPartition, tuple[Stores, str]] = {}
        """Where an owner has just gone: the disk of the standby that was in trouble, and how."""
        for service in world.cast.services:
            count = world.partitions if service.name in world.cast.limited else 1
            if world.choices.has_standbys and count == 1:
                count = world.choices.pick((1, 2))
            for _ in range(count):
                Process(world, service, self)

    def began(self, process: Process) -> None:
        self._processes.append(process)

    def committing(self, process: Process) -> None:
        world, name = self._world, process.service.name
        # A crashed process is replaced, so once a service has had two it keeps them.
        is_alone = world.choices.has_standbys and not process.dead and not self._has_had_two(name)
        if is_alone and world.choices.choose((False, True), 2):
            world.trouble(f'"{name}" is joined by a second process')
            world.situations["process joined"] += 1
            Process(world, process.service, self)

    def claimed(self, process: Process, state: TopicPartition) -> None:
        world, previous = self._world, self._owners.get(state, process)
        self._owners[state] = process
        if difference := _difference(process.table(state[1]), world.cluster.partition(state)):
            world.violations.append(f'"{process.service.name}" took partition {state[1]} over, and {difference}.')
        if previous is not process and process.membership and state[1] in process.membership.given_warm:
            world.situations[
                "warm standby took over " + ("after a crash" if previous.has_crashed() else "in turn")
            ] += 1
        disk, how = self._troubled.pop(state, (None, ""))
        if how and disk is process.disk:
            world.situations[f"standby took over {how}"] += 1

    def fetched(self, process: Process, state: TopicPartition, records: Sequence[Record]) -> int:
        """How many of these records reach the standby now."""
        world, choices = self._world, self._world.choices
        if not choices.has_standbys or process.dead:
            return len(records)
        is_warm = process.standbys().get(state[1]) == "warm"
        if not (trouble := choices.choose(_WHILE_WARM, 0.6) if is_warm else choices.choose(_WHILE_WARMING, 1)):
            return len(records)
        # Runs are deleted only after their retention.
        lasting = world.how_long() if trouble == _LAGS else LONG
        world.trouble(f"{_standby(process, state[1])} {trouble}{past_a_retention(lasting)}", lasting)
        world.situations[f"standby {trouble}"] += 1
        if trouble == _IS_MISLED:
            self._mislead(process, state)
            return len(records)
        if trouble in (_LAGS, _IS_DOWN):
            held, fate = set(process.table(state[1])), choices.pick(_OWNERS_FATES)
            process.crash(lasting) if trouble == _IS_DOWN else process.hold_standby(state, lasting)
            world.later(lasting - _MOMENT, partial(self._overtake, process, state, records[0].offset, held, fate))
            return 0
        if trouble == _CRASHES:
            process.crash(keep_disk=choices.pick((True, False)))
        else:
            self._remove_owner(process, state, "crashes", "in its warm-up")
        return choices.pick(range(len(records)))

    def violations(self) -> Iterator[str]:
        """Once trouble has stopped, nothing stalls."""
        world = self._world
        for service in world.cast.services:
            name, copies = service.name, set[int]()
            living = [each for each in self._processes if each.service is service and not each.dead]
            for process in living:
                yield from (
                    f"A process is not ready after all trouble has stopped. {why}" for why in process.troubles()
                )
                for partition, state in process.standbys().items():
                    copies.add(partition)
                    what = _standby(process, partition)
                    if state != "warm":
                        yield f"{what} is {state} after all trouble has stopped."
                    elif difference := _difference(process.table(partition), process.state_partition(partition)):
                        yield f"{what} counts as warm, and {difference}."
            if len(living) > 1 and len(copies) < world.partitions:
                yield f'"{name}" has {len(living)} processes, and a partition with no standby.'

    def _has_had_two(self, service: str) -> bool:
        return sum(each.service.name == service and not each.is_replaced for each in self._processes) > 1

    def _mislead(self, process: Process, state: TopicPartition) -> None:
        """The process asks that broker for the partition's end too, until it has tried to write there."""
        world = self._world

        def remove_owner(fate: str) -> None:
            deposed = process.deposed.get(state)
            has_gone_on = deposed and deposed.end < world.cluster.partition(state).stable_end()
            self._remove_owner(process, state, fate, "behind a deposed leader" if has_gone_on else "")

        process.depose_leader(state, 2 * LONG)
        world.allow_recovery(2 * LONG)
        world.later(world.choices.pick((1, LONG)), partial(remove_owner, world.choices.pick(_OWNERS_FATES)))

    def _overtake(self, process: Process, state: TopicPartition, position: int, held: set[bytes], fate: str) -> None:
        world, partition = self._world, self._world.cluster.partition(state)
        unread = [each for each in partition.committed(position, partition.stable_end()) if each.key != checkpoint.KEY]
        last = {record.key: record.value for record in unread}
        partition.compact()
        missed = ""
        if any(value is None and key in held for key, value in last.items()):
            missed = "a tombstone"
        elif len(last) < len(unread):
            missed = "a row's earlier value"
        if missed:
            world.trouble(f"{_standby(process, state[1])} has missed {missed}")
            world.situations[f"standby missed {missed}{'' if fate else ', and stayed one'}"] += 1
        self._remove_owner(process, state, fate, missed and f"having missed {missed}")

    def _remove_owner(self, standby: Process, state: TopicPartition, fate: str, how: str) -> None:
        owner = self._owners.get(state)
        if fate and owner and owner is not standby and not owner.dead:
            self._world.trouble(f'The owner of partition {state[1]} of "{owner.service.name}" {fate}')
            self._troubled[state] = standby.disk, how
            owner.crash() if fate == "crashes" else owner.restart()


def _standby(process: Process, partition: int) -> str:
    return f'The standby of partition {partition} of "{process.service.name}"'


def _difference(table: dict[bytes, bytes], partition: Partition) -> str:
    """Between a process's table and the one that was committed."""
    last = {record.key: record.value for record in partition.committed(0, partition.end)}
    committed = {key: value for key, value in last.items() if key and value and key != checkpoint.KEY}
    if table == committed:
        return ""
    key = min(key for key in {*table, *committed} if table.get(key) != committed.get(key))
    if key not in committed:
        return f"its table has the row {key!r}, which was deleted or never committed"
    return f"its table lacks the last commit of the row {key!r}"
