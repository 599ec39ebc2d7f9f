"""The requests that change a schedule, and the times that a cron line stands for."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from sagabus.errors import BadInput, TooLarge
from sagabus.wire.builtin import Payload
from sagabus.wire.claims import Schedule
from sagabus.wire.messages import Command, Event
from sagabus.wire.routing import KEY_LIMIT, check_key

START_LIMIT = 64 * 1024
_TIME = "@%Y-%m-%dT%H:%M:%SZ"
_NAME_LIMIT = KEY_LIMIT - len(f"{datetime.fromtimestamp(0, UTC):{_TIME}}")
_CRON_LIMIT = 1000
_MINUTE = 60_000
_FIELDS = 'Write five fields: minute, hour, day of month, month and day of week, such as "0 9 1 * *".'
_SPANS = 60, 24, 31, 12, 7
_SHORT = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_UNTIL_SUNDAY = re.compile(r"\b(MON|TUE|WED|THU|FRI|SAT)-SUN\b", re.IGNORECASE)
_VALUES = (
    "Minutes are 0-59, hours 0-23, months 1-12 or JAN-DEC, and days of the week 0-7 or SUN-SAT. The day must be one "
    "that its month has. Write `*` for any, and a list such as `FRI,SAT,SUN,MON` for a range that wraps."
)


class SetSchedule(Command, type="sagabus.schedule"):
    """The schedule's name is the request's ProcessId."""

    cron: str
    zone: str
    start: Payload

    def check(self, name: str, now: int) -> int:
        """Returns its first time. Raises `BadInput`."""
        if len(check_key(name, "The schedule's name").encode()) > _NAME_LIMIT:
            raise BadInput(f"The schedule's name is over the limit of {_NAME_LIMIT} bytes. Use a shorter one.")
        if name != name.strip() or name in (".", ".."):
            raise BadInput(f"The schedule's name {name!r} could not be told from others in a list or a URL. Trim it.")
        if (size := len(self.start.text.encode())) > START_LIMIT:
            raise TooLarge(
                f"The start is {size:,} bytes, over a schedule's limit of {START_LIMIT:,}. Let a step load the rest."
            )
        if (first := _first_after(self.cron, zone_named(self.zone), now // _MINUTE)) is None:
            raise BadInput(f"The cron line {self.cron!r} names a day that never comes. Check its day and month.")
        return first


class Scheduled(Event, type="sagabus.scheduled"):
    schedule: Schedule
    replaced: Schedule | None = None
    """The one that had its name until now."""


class Unschedule(Command, type="sagabus.unschedule"):
    pass


class Unscheduled(Event, type="sagabus.unscheduled"):
    existed: bool


def zone_named(typed: str) -> str:
    """Its exact name. The first call opens every zone's file, so a schedule is stored with the result."""
    if (name := _zones().get(typed.strip().lower())) is None:
        raise BadInput(f'There is no time zone {typed[:100]!r}. Give an IANA name, such as "Europe/Berlin".')
    return name


def times(cron: str, zone: str, after: int) -> Iterator[int]:
    """In milliseconds since 1970, rising. `zone` is as `zone_named` spells it. Raises `BadInput`."""
    line = _SHORT.get(cron.strip().lower()) or _UNTIL_SUNDAY.sub(r"\1-7", cron)
    if hint := _mistake_in(line):
        raise BadInput(f"The cron line {cron[:100]!r} cannot be read. {hint}")
    try:
        moments = CronSim(line, datetime.fromtimestamp(after // 1000, ZoneInfo(zone)))
    except ZoneInfoNotFoundError:
        raise BadInput(f"This machine has no time zone {zone!r}. Update its time zone data.") from None
    except CronSimError as error:
        raise BadInput(f"The cron line {cron[:100]!r} cannot be read: {str(error).lower()}. {_VALUES}") from None
    for moment in moments:
        # In an hour that the clocks repeat, the first of two equal readings may be past.
        if (time := int(moment.timestamp()) * 1000) > after:
            yield (after := time)


@lru_cache(maxsize=4096)
def _first_after(cron: str, zone: str, minute: int) -> int | None:
    """Kept, since this is half of what setting a schedule costs, and those that are set in bulk share a few lines."""
    return next(times(cron, zone, minute * _MINUTE), None)


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _mistake_in(cron: str) -> str:
    fields = cron.split()
    if cron.startswith(("CRON_TZ=", "TZ=")):
        return "Give the time zone as `zone`."
    # A sixth field is seconds to some programs, and the year to others.
    if len(cron) > _CRON_LIMIT or len(fields) != len(_SPANS):
        return _FIELDS
    for field, span in zip(fields, _SPANS, strict=True):
        if any(int(step) > span for step in re.findall(r"/([0-9]+)", field)):
            return f"The step in {field!r} is longer than its field, and would begin anew every {span}. Use a `delay`."
    return ""


def process_id_at(name: str, time: int) -> str:
    return f"{name}{datetime.fromtimestamp(time // 1000, UTC):{_TIME}}"
