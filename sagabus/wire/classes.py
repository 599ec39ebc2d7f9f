"""The class of a payload whose reader names none. It never depends on the order of imports."""

import contextlib
import json
from collections.abc import Collection

from sagabus.errors import BadInput
from sagabus.wire.codec import decode, dump
from sagabus.wire.messages import Message, defined, spec_of


def find_class(type_name: str, body: bytes, declared: Collection[type[Message]] = ()) -> type[Message] | None:
    """Among those that the reader's definitions name, or else among all. Raises `BadInput` if several fit alike."""
    classes = list({cls for cls in declared if spec_of(cls).type == type_name}) or defined(type_name)
    if len(classes) < 2:
        return classes[0] if classes else None
    read: dict[type[Message], Message] = {}
    for cls in classes:
        with contextlib.suppress(BadInput):
            read[cls] = decode(cls, body)
    # An instance of a subclass serves those who expect its base.
    fitting = [cls for cls in read if not any(other is not cls and issubclass(other, cls) for other in read)]
    if len(fitting) > 1:
        fitting = [cls for cls in fitting if json.loads(dump(read[cls])) == json.loads(body)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    names = ", ".join(sorted(f"{cls.__module__}.{cls.__qualname__}" for cls in fitting or classes))
    raise BadInput(
        f'Several classes have the type "{type_name}", and {"each" if fitting else "none"} fits this payload: {names}. '
        "Name the one that you mean, with `outcome.result_as(T)` or `cause.payload.read(T)`."
    )
