"""The fields of a participant's state as it was last deployed, kept in its `meta` topic."""

from pydantic import BaseModel

from sagabus.errors import DefinitionError
from sagabus.log.meta import Meta
from sagabus.wire.outlines import Outline, outline_of, renaming


async def register_state(participant: str, model: type[BaseModel], meta: Meta) -> None:
    """Only the last deploy is compared: state never expires, so an old name would otherwise be in the way for ever."""
    last: Outline = next((fact["outline"] for fact in reversed(meta.of_kind("state"))), {})
    if renamed := renaming(last, model):
        raise DefinitionError(
            f'Participant "{participant}": {renamed}. If the two are unrelated, remove one and add the other in '
            "separate deploys."
        )
    if (outline := outline_of(model)) != last:
        await meta.append([{"kind": "state", "outline": outline}])
