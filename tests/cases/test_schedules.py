"""Schedules, and starts with a delay. The sandbox begins on 15 January 2027, at 08:00 UTC."""

from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from sagabus import BadInput, Conflict, Refused, Started
from sagabus.wire import schedules
from sagabus.wire.builtin import Payload
from sagabus.wire.schedules import SetSchedule, times, zone_named
from tests.cases.kit import DAY, HOUR, Approved, Desk, Go, Poked, chain, job, step


@pytest.fixture(params=[1, 3], ids=["one partition", "three partitions"])
def box(sandbox, request):
    desk, saga = Desk(), chain("a")
    box = sandbox(saga, desk.participant, partitions=request.param)
    box.desk, box.definitions = desk, (saga, desk.participant)
    return box


def schedule(box, name="s", number=0, cron="0 * * * *", **options):
    return box.wait(box.client.schedule(name, Go(number=number), cron=cron, **options))


def started(box):
    return sorted(each.process_id for each in box.sent(Started))


def test_each_time_starts_one_run_that_is_named_after_it(box):
    made = schedule(box, "sub-1", cron="0 9 1 * *", zone=ZoneInfo("Europe/Berlin"))
    assert (made.next, made.last, made.payload.read()) == (datetime(2027, 2, 1, 8, tzinfo=UTC), None, Go())
    box.advance(40 * DAY)
    box.crash()
    box.advance(40 * DAY)
    assert started(box) == ["sub-1@2027-02-01T08:00:00Z", "sub-1@2027-03-01T08:00:00Z", "sub-1@2027-04-01T07:00:00Z"]
    assert box.wait(box.client.schedules("job"))[0].last == datetime(2027, 4, 1, 7, tzinfo=UTC)


def test_a_schedule_is_replaced_and_removed(box):
    schedule(box)
    box.advance(HOUR)
    schedule(box, number=2, cron="0,30 * * * *")
    box.advance(HOUR)
    assert [box.wait(box.client.unschedule("job", "s")) for _ in range(2)] == [True, False]
    box.advance(DAY)
    assert [each[13:18] for each in started(box)] == ["09:00", "09:30", "10:00"]
    assert box.wait(box.client.status("job", started(box)[1])).timeline[0].payload.read() == Go(number=2)
    assert box.wait(box.client.schedules("job")) == []


def test_schedules_are_listed_in_order_and_in_pages(box):
    for number in range(25):
        schedule(box, f"sub-{number:02}", zone=UTC)
    listed = box.wait(box.client.schedules("job", prefix="sub-1", limit=4))
    listed += box.wait(box.client.schedules("job", prefix="sub-1", after=listed[-1].cursor))
    assert [each.name for each in listed] == [f"sub-{number}" for number in range(10, 20)]


def test_missed_times_are_started_as_far_back_as_the_retention(box, caplog):
    schedule(box)
    box.deploy()
    box.advance(10 * DAY + 60)
    box.deploy(*box.definitions)
    box.advance(1)
    assert len(started(box)) == len(set(started(box))) == 7 * 24
    assert "has missed 72 times from 2027-01-15T09:00:00+00:00 on" in caplog.text


def test_a_request_counts_from_when_it_was_sent_and_not_from_when_it_is_read(box):
    schedule(box)
    box.deploy()
    box.advance(2.5 * HOUR)
    with pytest.raises(Exception, match="is kept"):
        box.wait(box.client.unschedule("job", "s"))
    box.advance(DAY)
    box.deploy(*box.definitions)
    box.advance(1)
    assert started(box) == ["s@2027-01-15T09:00:00Z", "s@2027-01-15T10:00:00Z"]


def readings(cron, after, count):
    moments = times(cron, "Europe/Berlin", int(datetime.fromisoformat(after).timestamp() * 1000))
    return [f"{datetime.fromtimestamp(next(moments) / 1000, UTC):%d %H:%M}" for _ in range(count)]


def test_a_time_that_the_clocks_skip_or_repeat_comes_once():
    assert readings("30 2 * * *", "2027-03-27T12:00Z", 2) == ["28 01:00", "29 00:30"]
    assert readings("30 2 * * *", "2027-10-30T12:00Z", 2) == ["31 00:30", "01 01:30"]
    assert readings("30 2 * * *", "2027-10-31T01:10Z", 1) == ["01 01:30"]
    assert readings("0 * * * *", "2027-10-30T23:30Z", 3) == ["31 00:00", "31 01:00", "31 02:00"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"cron": "0 9 1 *"}, "Write five fields"),
        ({"cron": "0 0 9 1 * *"}, "Write five fields"),
        ({"cron": "@reboot"}, "Write five fields"),
        ({"name": "sub-1 "}, "Trim it"),
        ({"name": ".."}, "could not be told"),
        ({"cron": "60 9 * * *"}, "bad minute"),
        ({"cron": "0 9 30 2 *"}, "bad day-of-month"),
        ({"cron": "*/90 * * * *"}, "longer than its field"),
        ({"cron": "CRON_TZ=UTC 0 9 * * *"}, "as `zone`"),
        ({"cron": None}, "`cron`"),
        ({"zone": "Berlin"}, "There is no time zone 'Berlin'"),
        ({"zone": "../etc"}, "There is no time zone"),
        ({"zone": ""}, "There is no time zone"),
        ({"name": ""}, "name must be text that is not empty"),
        ({"name": "n" * 500}, "over the limit of 491 bytes"),
    ],
)
def test_a_bad_schedule_is_refused_by_the_call(sandbox, options, expected):
    with pytest.raises(BadInput, match=expected):
        schedule(sandbox(chain("a")), **options)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ((" @Daily", " europe/berlin "), ("0 0 * * *", "Europe/Berlin")),
        (("@weekly", "utc"), ("0 0 * * SUN", "UTC")),
        (("0 9 * * sat-sun", "UTC"), ("0 9 * * 6,0", "UTC")),
    ],
)
def test_a_line_and_a_zone_are_read_as_people_type_them(typed, meant):
    cron, zone = typed
    assert list(islice(times(cron, zone_named(zone), 0), 9)) == list(islice(times(*meant, 0), 9))


def test_a_stored_schedule_is_read_without_a_scan_of_all_zones(box):
    assert schedule(box, cron="0 10 * * *", zone=" europe/berlin ").zone == "Europe/Berlin"
    box.crash()
    schedules._zones.cache_clear()
    box.advance(DAY)
    assert started(box) == ["s@2027-01-15T09:00:00Z"]
    assert schedules._zones.cache_info().misses == 0


def test_a_stored_zone_that_this_machine_lacks_is_named():
    with pytest.raises(BadInput, match="has no time zone 'Europe/Atlantis'"):
        next(times("@daily", "Europe/Atlantis", 0))


def test_so_is_a_message_that_does_not_start_the_saga(box):
    with pytest.raises(BadInput, match=r"It starts with: job\.go"):
        box.wait(box.client.schedule("s", Poked(), cron="* * * * *", saga="job"))


def test_a_delayed_start_is_a_scheduled_run(box):
    run = box.start(Go(), "p", delay=DAY)
    box.crash()
    status = box.status(run)
    assert (status.status, status.started) == ("scheduled", (box.EPOCH + DAY) * 1000)
    assert [each.process_id for each in box.wait(box.client.page("job", status="scheduled")).runs] == ["p"]
    assert box.result(run).status == "completed" and box.desk.times["a"] == [DAY]
    entries = [(each.kind, each.at // 1000 - box.EPOCH) for each in box.status(run).timeline]
    assert entries[:2] == [("scheduled", 0), ("started", DAY)]


def test_a_cancelled_run_never_starts_even_if_its_start_is_repeated(box):
    run = box.start(Go(), "p", delay=30 * DAY)
    box.start(Go(), "p", delay=50 * DAY)
    assert box.wait(run.cancel(seen=box.status(run).revision)).status == "compensated"
    box.start(Go(), "p", delay=30 * DAY + 5)
    box.advance(60 * DAY)
    assert box.desk.calls == [] and started(box) == []


def test_a_pause_holds_a_scheduled_run_past_its_time(box):
    run = box.start(Go(), "p", delay=60)
    box.wait(run.pause())
    with pytest.raises(Refused):
        box.wait(run.resolve())
    box.advance(HOUR)
    box.wait(run.retry())
    assert box.result(run).status == "completed" and box.desk.times["a"] == [HOUR]


def test_a_start_without_the_delay_begins_the_run_now_and_one_with_other_input_conflicts(box):
    box.start(Go(), "p", delay=DAY)
    with pytest.raises(Conflict):
        box.result(box.start(Go(number=1), "p"))
    assert box.result(box.start(Go(), "p")).status == "completed"
    box.advance(2 * DAY)
    assert box.desk.times["a"] == [0]


def test_of_two_delays_the_shorter_holds(box):
    for days in 30, 14, 60:
        box.start(Go(), "p", delay=days * DAY)
    box.advance(90 * DAY)
    assert box.desk.times["a"] == [14 * DAY]


def test_a_delayed_start_outlasts_a_run_that_has_its_process_id(box):
    box.result(box.start(Go(), "p"))
    box.start(Go(number=2), "p", delay=30 * DAY)
    box.advance(10 * DAY)
    assert box.wait(box.client.status("job", "p")).status == "scheduled"
    box.advance(25 * DAY)
    assert box.desk.times["a"] == [0, 30 * DAY]


def test_it_begins_with_the_version_of_its_time_and_with_the_events_that_came_for_it(sandbox):
    def version(number):
        saga = job(number, deadline=60)
        saga.wait(Approved)
        step(saga, f"v{number[0]}")
        return saga

    desk = Desk()
    box = sandbox(version("1.0.0"), desk.participant)
    run = box.start(Go(), "p", delay=DAY)
    box.signal(run, Approved())
    box.deploy()
    box.advance(2 * DAY)
    box.deploy(version("2.0.0"), desk.participant)
    assert box.result(run).status == "completed" and desk.calls == ["v2"]


def test_a_schedule_begins_with_the_first_time_after_its_request():
    request = SetSchedule(cron="* * * * *", zone="UTC", start=Payload(type="a.b", text="{}"))
    assert [request.check("a", now) for now in (0, 59_999, 60_000, 60_001)] == [60_000, 60_000, 120_000, 120_000]
