"""The changes that break a rolling deploy, in which old and new processes read each other's messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from sagabus.contracts.schema import WIRE, Schema
from sagabus.contracts.shapes import Comparison

_NEW_TYPE = "Keep it as it was, and give the new form a type of its own."


def breaking_changes(old: Mapping[str, Schema], new: Mapping[str, Schema]) -> list[str]:
    """Both map message types to their schemas. Each line names the type, the field if there is one, and a remedy."""
    return [
        f"{type_name}: {change}"
        for type_name in sorted(old)
        for change in dict.fromkeys(_changes(old[type_name], new.get(type_name)))
    ]


def _changes(old: Schema, new: Schema | None) -> Iterator[str]:
    if new is None:
        yield "the type was removed, and older processes still use it. Keep it until no topic or run holds one."
        return
    if (was := old[WIRE]["kind"]) != (now := new[WIRE]["kind"]):
        yield f"its kind changed from {was} to {now}, so old and new readers would act differently. {_NEW_TYPE}"
    elif was == "command":
        yield from _command_changes(old[WIRE], new[WIRE])
    for field, what, remedy in Comparison(old, new).differences():
        subject = f'field "{field}"' if field else "the message"
        yield f"{subject} {what}. {remedy}"


def _command_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    if old["key"] != new["key"]:
        was, now = (f'field "{each["key"]}"' if each["key"] else "the ProcessId" for each in (old, new))
        yield f"its key changed from {was} to {now}, so a repeated command would miss its recorded answer. {_NEW_TYPE}"
    for answer in sorted({*old["answers"]} - {*new["answers"]}):
        yield f"the answer {answer} was removed, and older participants still send it. Keep declaring it."
    for answer in sorted({*new["answers"]} - {*old["answers"]}):
        yield (
            f"the answer {answer} is new, and a run whose tracker lacks it gets stuck. "
            "Deploy every sender of the command before a participant gives that answer."
        )
