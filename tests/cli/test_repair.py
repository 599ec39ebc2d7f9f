import getpass
import os
import pty
import subprocess

import pytest

from sagabus.client.bulk import repair_all
from sagabus.wire.requests import Repair
from tests.cli.desk import Open
from tests.cli.terminal import SAGABUS, environment
from tests.support import until

# The size of the full measure is 10000.
MANY = int(os.environ.get("SAGABUS_TEST_STUCK_RUNS", 1200))


def ids(desk, *filters):
    return [run["process_id"] for run in desk("list", "job", "--json", "--limit", 100_000, *filters).lines]


def waiting(desk, prefix, count, **fields):
    made = [f"{prefix}-{number:05}" for number in range(count)]
    desk.ask(lambda client: client.start_many(dict.fromkeys(made, Open(**fields))))
    until(lambda: ids(desk, "--prefix", f"{prefix}-", "--step", "approval") == made, 120)
    return made


def stuck(desk, prefix, count, **fields):
    (desk.folder / f"broken-{prefix}").touch()
    made = waiting(desk, prefix, count, **fields)
    desk("cancel", "job", "--prefix", f"{prefix}-", "--yes").ok()
    until(lambda: ids(desk, "--prefix", f"{prefix}-", "--status", "stuck") == made, 120)
    return made


def remarks(run):
    return [(e["kind"], e["detail"]) for e in run["timeline"] if e["kind"] in ("cancel", "pause", "retry", "resolve")]


def test_each_repair_is_in_the_timeline_with_who_and_why(desk):
    (id,) = waiting(desk, "one", 1)
    assert "running, paused" in desk("pause", "job", id, "--why", "looking", "--who", "ops").ok().out
    assert not desk("retry", "job", id, "--json").json["paused"]
    assert desk("cancel", "job", id, "--dry-run", "--json").json["status"] == "running"
    desk("cancel", "job", id, "--reason", "ordered twice").ok()
    me = getpass.getuser()
    assert remarks(desk.reaches(id, status="compensated")) == [
        ("pause", "by ops: looking"),
        ("retry", f"by {me}"),
        ("cancel", f"by {me}: ordered twice"),
    ]
    desk("retry", "job", id).fails(4, "already ended")


def test_a_wait_is_resolved_with_an_answer_or_as_failed(desk):
    done, failed = waiting(desk, "word", 2)
    desk("resolve", "job", done, "--as", "done").fails(4, "need the answer")
    desk("resolve", "job", done, "--as", "done", "--answer", '{"by": "phone"}', "--answer-type", "job.approved").ok()
    assert '"by":"phone"' in desk.reaches(done, status="completed")["result"]["text"]
    desk("resolve", "job", failed, "--as", "failed", "--step", "approval").ok()
    desk.reaches(failed, status="compensated")


def test_a_stuck_fan_out_shows_its_cause_and_is_resolved_item_by_item(desk):
    (id,) = stuck(desk, "items", 1, parts=2)
    shown = desk("show", "job", id).ok().out
    assert r"the till is \x1b[31mjammed" in shown and "work[1]" in shown
    desk("resolve", "job", id, "--as", "failed", "--item", 1).fails(4, "never given up")
    for item in 1, 0:
        desk("resolve", "job", id, "--as", "done", "--step", "work", "--item", item).ok()
    desk.reaches(id, status="compensated")


def test_one_command_retries_many_stuck_runs_and_no_other(desk):
    made, (bystander,) = stuck(desk, "many", MANY), waiting(desk, "many-bystander", 1)
    (desk.folder / "broken-many").unlink()
    command = "retry", "job", "--status", "stuck", "--prefix", "many-"
    assert [run["process_id"] for run in desk(*command, "--dry-run", "--json").lines] == made
    unasked = desk(*command)
    assert unasked.status == 4 and "Add --yes" in unasked.err and made[0] in unasked.err
    assert ids(desk, *command[2:]) == made
    assert sorted(desk(*command, "--yes", "--json", "--who", "ops", "--why", "mended").json["repaired"]) == made
    until(lambda: ids(desk, "--prefix", "many-", "--status", "compensated") == made, 120)
    assert remarks(desk.reaches(made[-1]))[1:] == [("retry", "by ops: mended")]
    assert remarks(desk.reaches(bystander)) == []


@pytest.mark.parametrize(("answer", "status", "cancelled"), [("n", 1, []), ("y", 0, [0])])
def test_it_asks_and_touches_only_what_it_showed_and_still_passes(desk, answer, status, cancelled):
    made = waiting(desk, f"ask{answer}", 2)
    keyboard, terminal = pty.openpty()
    command = [*SAGABUS, "cancel", "job", "--prefix", f"ask{answer}-"]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, env=environment(**desk.variables)) as asking:
        try:
            shown = b""
            while b'Cancel 2 runs of "job"?' not in shown:
                more = asking.stderr.read1()
                assert more, shown
                shown += more
            desk("send", "job.approved", '{"by": "me"}', "--id", made[1], "--wait").ok()
            (late,) = waiting(desk, f"ask{answer}-late", 1)
        finally:
            os.write(keyboard, f"{answer}\n".encode())
        assert asking.wait(60) == status
    os.close(keyboard), os.close(terminal)
    assert [number for number, id in enumerate([*made, late]) if remarks(desk.reaches(id))] == cancelled


def test_one_refusal_stops_no_other_repair(desk):
    (first,), (second,) = stuck(desk, "mixed", 1, parts=2), stuck(desk, "mixed-b", 1)
    until(lambda: sum(bool(each["stuck"]) for each in desk.reaches(first)["pending"]) == 2)
    ran = desk("resolve", "job", "--prefix", "mixed-", "--step", "work", "--as", "done", "--yes")
    assert ran.status == 4 and "1 run took the resolve" in ran.out and f"Run '{first}'" in ran.err
    desk.reaches(second, status="compensated")


def test_list_filters_and_pages(desk):
    made = waiting(desk, "page", 5)
    first = desk("list", "job", "--prefix", "page-", "--limit", 3).ok()
    assert [line.split()[0] for line in first.out.splitlines()] == ["ID", *made[:3]] and made[2] in first.err
    assert ids(desk, "--prefix", "page-", "--after", made[2], "--version", "1.0", "--older-than", "0s") == made[3:]
    for narrowing in ["--version", "1.1"], ["--older-than", "1h"], ["--overdue"], ["--step", "work"]:
        assert ids(desk, "--prefix", "page-", *narrowing) == []


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["cancel", "job"], "--all"),
        (["cancel", "job", "", "--yes"], "not empty"),
        (["cancel", "job", "--prefix", "", "--status", "running", "--yes"], "--prefix is empty"),
        (["cancel", "job", "id", "--status", "stuck"], "not both"),
        (["cancel", "job", "id", "--step", "work"], "not both"),
        (["cancel", "job", "id", "--why", "x" * 1001], "--why"),
        (["resolve", "job", "--all", "--as", "done"], "--step"),
        (["retry", "job", "--all", "--seen", "0123"], "one run's revision"),
        (["retry", "job", "id", "--seen", ""], "--seen"),
    ],
)
def test_an_unclear_repair_is_refused(desk, arguments, saying):
    desk(*arguments).fails(2, saying)


def test_a_silent_tracker_ends_a_bulk_repair_early(empty):
    assert empty.processes.start("tests.cli.desk").wait_ready().stop() == 0
    given = [str(number) for number in range(2000)]
    report = empty.ask(lambda client: repair_all(client, "job", given, Repair(action="retry"), timeout=0.2))
    assert report.unsent and not report.repaired
    assert sorted([*report.unanswered, *report.unsent]) == sorted(given)
    empty("show", "job", "1", "--timeout", 0.2).fails(5, "did not answer")
