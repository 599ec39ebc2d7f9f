from sagabus import Participant
from tests.monitor.depot.messages import Pack

packer = Participant("packer")


@packer.handle
async def on_pack(command: Pack) -> None:
    pass
