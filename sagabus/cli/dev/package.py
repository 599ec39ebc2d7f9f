"""What `sagabus dev` finds in a package: a process for each module, and the load that it provides."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

from sagabus.app import Definition, build_services
from sagabus.discovery import Found, definitions_in, discover, walk
from sagabus.errors import DefinitionError
from sagabus.plan.saga import Saga
from sagabus.wire.messages import Message, spec_of


@dataclass
class Package:
    found: Found
    processes: list[list[str]]
    """The modules of each."""
    load: ModuleType | None

    @property
    def sagas(self) -> dict[str, str]:
        """Their names, by the type that starts each."""
        return {each.plan().start_type: each.name for each in self.found.definitions if isinstance(each, Saga)}

    @property
    def saga_names(self) -> list[str]:
        return sorted({each.name for each in self.found.definitions if isinstance(each, Saga)})

    def starts(self, count: int) -> Mapping[str, Message]:
        starts = self.load.starts(count) if self.load else {}
        if not isinstance(starts, Mapping) or not starts:
            raise DefinitionError("`starts` in load.py must return a dict of start messages by ProcessId.")
        return starts

    def saga_of(self, start: Message) -> str:
        if (name := spec_of(type(start)).type) not in (sagas := self.sagas):
            raise DefinitionError(f"`starts` in load.py returned a {name}, which starts no saga of the package.")
        return sagas[name]


def read_package(name: str, needs_load: bool) -> Package:
    problems: list[str] = []
    modules = list(walk(name, problems))
    if problems:
        raise DefinitionError(list(dict.fromkeys(problems)))
    processes, root = _processes(modules), modules[0].__name__
    found = discover([module for process in processes for module in process] or [name])
    build_services(found.definitions, found.middleware)  # every problem at once, before anything is started
    load = next((each for each in modules if each.__name__ == f"{root}.load" and hasattr(each, "starts")), None)
    if needs_load and load is None:
        raise DefinitionError(
            f"--load needs a module {root}.load with `def starts(count)`, which returns start messages by ProcessId."
        )
    return Package(found, processes, load)


def _processes(modules: list[ModuleType]) -> list[list[str]]:
    """A module that merely imports a definition gets no process. The versions of one saga share theirs."""
    # A module moves to the end of `sys.modules` when its import ends, so each comes after those it imported.
    order = {name: number for number, name in enumerate(sys.modules)}
    seen: set[Definition] = set()
    groups: list[tuple[set[str], list[str]]] = []
    for module in sorted(modules, key=lambda module: order[module.__name__]):
        if own := set(definitions_in(module)) - seen:
            seen |= own
            services, names = {each.name for each in own}, [module.__name__]
            for group in [group for group in groups if group[0] & services]:
                groups.remove(group)
                services, names = services | group[0], group[1] + names
            groups.append((services, names))
    return sorted(names for _, names in groups)
