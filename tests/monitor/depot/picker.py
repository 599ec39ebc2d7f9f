from sagabus import Participant
from tests.monitor.depot.messages import Pick

picker = Participant("picker")


@picker.handle
async def on_pick(command: Pick) -> None:
    pass
