"""Looking for one text in several sagas, by ProcessId and by every indexed field."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from sagabus.client.client import Client
from sagabus.client.listing import search_text
from sagabus.errors import NotFound, SagabusError
from sagabus.log.meta import Meta
from sagabus.wire.messages import NAME
from sagabus.wire.requests import RunSummary


class Match(RunSummary):
    matched: list[str]
    """Where the text was found: "ProcessId", or the names of fields."""


@dataclass
class Searched:
    saga: str
    index: list[str] = field(default_factory=list)
    runs: list[Match] = field(default_factory=list)
    """The run whose ProcessId is the text, and then the newest."""
    more: bool = False
    error: str = ""
    """Why it could not be searched."""


@dataclass
class Findings:
    text: str
    sagas: list[Searched]
    note: str = ""
    """Why nothing matched."""


async def search(client: Client, sagas: Iterable[str], text: str, limit: int, timeout: float) -> Findings:
    """A saga that does not answer holds up no other, and is never taken for one in which nothing matches."""
    text = search_text(text)
    searched = await asyncio.gather(*(_search(client, saga, text, limit, timeout) for saga in sagas))
    return Findings(text, searched, "" if any(each.runs for each in searched) else _why_not(text, searched))


async def deployed_sagas(client: Client) -> list[str]:
    """Those of the namespace that this user may see."""
    topics = client.connection.topics
    existing = await topics.log.partition_counts()
    names = {name.split(".")[1] for name in existing if name.count(".") == 2}
    metas = {name: Meta(topics, name) for name in sorted(names) if NAME.fullmatch(name)}
    metas = {name: meta for name, meta in metas.items() if {meta.topic, topics.name(name, "queries")} <= {*existing}}
    await asyncio.gather(*(meta.read() for meta in metas.values()))
    return [name for name, meta in metas.items() if meta.of_kind("plan")]


async def _search(client: Client, saga: str, text: str, limit: int, timeout: float) -> Searched:
    topics = client.connection.topics
    try:
        # Asking would create its topics.
        if (queries := topics.name(saga, "queries")) not in topics.known and not await topics.log.describe([queries]):
            raise NotFound(f'Saga "{saga}" has never run in namespace "{topics.namespace}".')
        page = await client.page(saga, timeout, search=text, limit=limit)
    except SagabusError as error:
        return Searched(saga, error=str(error))
    runs = [Match(**dict(run), matched=page.matched[run.process_id]) for run in page.runs]
    runs.sort(key=lambda run: (run.process_id != text, -run.started))
    return Searched(saga, page.index, runs, page.after is not None)


def _why_not(text: str, sagas: list[Searched]) -> str:
    said = []
    if silent := [f'"{each.saga}"' for each in sagas if each.error]:
        said.append(f"{', '.join(silent)} could not be searched, so the run may be there.")
    if answered := [each for each in sagas if not each.error]:
        said.append(f"In {', '.join(each.saga for each in answered)}, no ProcessId begins with {text!r}.")
        fields = ", ".join(dict.fromkeys(name for each in answered for name in each.index))
        said.append(f"Nor is that the whole value of: {fields}." if fields else "No other field is indexed.")
        said.append(
            "Capitals count in a ProcessId. A run is forgotten when its saga's retention ends, and a start that was "
            "refused is among the dead letters."
        )
    return " ".join(said) or "There is no saga to search."
