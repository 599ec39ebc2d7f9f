from sagabus import Command


class Deliver(Command, type="delivery.deliver"):
    blocks_while: str = ""
    """A path. The courier's event loop is blocked for as long as it exists."""
    takes: float = 0


class Pick(Command, type="picker.pick"):
    pass


class Pack(Command, type="packer.pack"):
    pass


class Carry(Command, type="courier.carry"):
    order: Deliver
