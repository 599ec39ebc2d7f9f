"""A bridge with one sink, to the topic `NAMESPACE-letters`."""

import os

from sagabus import Command
from sagabus.bridge import Bridge, Record


class Mail(Command, type="post.mail"):
    to: str
    text: str
    padding: int = 0


def post(namespace: str) -> Bridge:
    made = Bridge("post")

    @made.sink(f"{namespace}-letters", reference="to")
    def letter(command: Mail) -> Record:
        key = None if command.text.startswith("keyless") else command.to.encode()
        return Record(command.text.encode(), key, {"padding": os.urandom(command.padding)})

    return made


bridge = post(os.environ.get("SAGABUS_NAMESPACE", "sagabus"))
