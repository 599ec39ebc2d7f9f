"""A catalog as an AsyncAPI 3 document."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sagabus.contracts.catalog import Catalog, answers_to
from sagabus.contracts.schema import schema_of
from sagabus.settings import Settings
from sagabus.wire import headers as h
from sagabus.wire.messages import Message, spec_of
from sagabus.wire.routing import home_of, topic_name
from sagabus.worker.service import Address

Document = dict[str, Any]

_HEADERS = {
    "ce_specversion": 'Always "1.0".',
    h.SOURCE: "The sender.",
    h.ID: "With the source, what an event is deduplicated by.",
    h.TYPE: "The message's name.",
    h.PROCESS_ID: "The run. Default: the record's key.",
    h.TRANSACTION_ID: "Names a command, and is repeated by its answer.",
    h.ATTEMPT: "Rises when a command is tried again after an error.",
    h.SENT: "When a command was first sent, in milliseconds since 1970.",
    h.EXPIRES: "When a command may no longer be started, in milliseconds since 1970.",
    h.UNDOES: "On a compensation: the TransactionId to undo.",
    h.ORIGINAL_TYPE: "On a compensation: the type of the original's answer, if known.",
    h.ORIGINAL: "On a compensation: the JSON of that answer.",
    h.OUTCOME: "On an answer: success, failure or uncertain. On an event that comes before it: interim.",
}


def asyncapi(catalog: Catalog) -> Document:
    channels = _channels(catalog)
    classes = {spec_of(cls).type: cls for each in channels.values() for cls in each} | catalog.messages
    body = {
        "defaultContentType": "application/json",
        "channels": {".".join(address): _channel(address, channels[address]) for address in sorted(channels)},
        "operations": _operations(catalog),
        "components": {
            "parameters": {"namespace": {"default": Settings.model_fields["namespace"].default}},
            "messageTraits": {"cloudEvent": _cloud_event()},
            "messages": {_key(name): _message(classes[name]) for name in sorted(classes)},
            "schemas": {_key(name): schema_of(classes[name], _schema_path(name)) for name in sorted(classes)},
        },
    }
    # The format demands a version. This one changes exactly when the rest does.
    version = hashlib.sha256(json.dumps(body).encode()).hexdigest()[:12]
    title = ", ".join(sorted({service for service, _ in channels}))
    return {"asyncapi": "3.0.0", "info": {"title": title, "version": version}, **body}


def _channels(catalog: Catalog) -> dict[Address, set[type[Message]]]:
    channels = defaultdict(set)
    for flow in catalog.flows:
        channels[flow.address].add(flow.cls)
    for cls in catalog.messages.values():
        spec = spec_of(cls)
        channels[home_of(spec, spec.service)].add(cls)
        for address, answer in answers_to(cls) if spec.is_command else ():
            channels[address].add(answer)
    return channels


def _channel(address: Address, classes: Iterable[type[Message]]) -> Document:
    return {
        "address": topic_name("{namespace}", *address),
        "parameters": {"namespace": {"$ref": "#/components/parameters/namespace"}},
        "messages": {key: {"$ref": f"#/components/messages/{key}"} for key in _keys(classes)},
    }


def _operations(catalog: Catalog) -> Document:
    grouped = defaultdict(list)
    for flow in catalog.flows:
        grouped[flow.service, flow.action, ".".join(flow.address)].append(flow.cls)
    return {
        f"{service}.{action}.{channel}": {
            "action": action,
            "channel": {"$ref": f"#/channels/{channel}"},
            "messages": [{"$ref": f"#/channels/{channel}/messages/{key}"} for key in _keys(classes)],
            "tags": [{"name": service}],
        }
        for (service, action, channel), classes in sorted(grouped.items())
    }


def _message(cls: type[Message]) -> Document:
    spec = spec_of(cls)
    key = f'The field "{spec.key}".' if spec.key else "The ProcessId."
    return {
        "name": spec.type,
        "title": cls.__name__,
        "traits": [{"$ref": "#/components/messageTraits/cloudEvent"}],
        "bindings": {"kafka": {"key": {"type": "string", "description": key}}},
        "payload": {"$ref": _schema_path(spec.type)},
    }


def _cloud_event() -> Document:
    properties = {name: {"type": "string", "description": meaning} for name, meaning in _HEADERS.items()}
    return {
        "headers": {"type": "object", "required": [h.TYPE], "properties": properties},
        "correlationId": {"location": f"$message.header#/{h.TRANSACTION_ID}"},
    }


def _schema_path(type_name: str) -> str:
    return f"#/components/schemas/{_key(type_name)}"


def _keys(classes: Iterable[type[Message]]) -> list[str]:
    return sorted({_key(spec_of(cls).type) for cls in classes})


def _key(type_name: str) -> str:
    """AsyncAPI takes only ASCII in the name of a component."""
    return re.sub(r"[^ -~]", lambda found: f"_u{ord(found[0]):04x}", type_name)
