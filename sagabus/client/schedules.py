"""Setting a schedule. The command line needs the whole reply, of which `Client.schedule` returns a part."""

from collections.abc import Mapping

from sagabus.client.connection import Connection
from sagabus.client.records import checked, draft
from sagabus.plan.durations import Duration
from sagabus.wire import headers as h
from sagabus.wire.builtin import Payload
from sagabus.wire.messages import Message
from sagabus.wire.routing import check_key
from sagabus.wire.schedules import Scheduled, SetSchedule


async def set_schedule(
    connection: Connection,
    name: str,
    message: Message | Payload,
    *,
    cron: str,
    zone: str,
    saga: str | None,
    timeout: Duration,
    headers: Mapping[str, str] | None = None,
) -> Scheduled:
    name = check_key(name, "The schedule's name")
    start = draft(connection.source, name, message, name, saga, None)
    payload = Payload(type=h.last(start.headers, h.TYPE).decode(), text=(start.value or b"").decode())
    request = checked(SetSchedule, cron=cron, zone=zone, start=payload)
    request.check(name, connection.log.now())
    record = draft(connection.source, connection.next_id(), request, name, start.service, "commands", headers)
    return await connection.ask(record, Scheduled, timeout)
