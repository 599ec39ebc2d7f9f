import json

from sagabus import Command, Saga
from sagabus.plan.mermaid import mermaid
from tests.cli.terminal import call, spawn
from tests.support.processes import ROOT

JOB = """
from sagabus import Saga
from tests.cli.desk import Approved, Open, Rejected, undo, work
job = Saga("job", version="{version}", start=Open)
job.step(work, compensate=undo)
job.wait(Approved, fails_on=Rejected, name="{name}")
"""


def test_the_example_has_no_problem():
    found = call("check", "consumers", "--json").json
    assert (len(found["services"]), found["problems"], found["warnings"]) == (11, [], [])


def test_a_command_that_nobody_handles_is_a_warning():
    warnings = call("check", "consumers/checkout.py", "consumers.stock", "consumers.shipping", "--json").json[
        "warnings"
    ]
    assert len(warnings) == 2 and "sends payments.charge" in warnings[0] and "sends payments.refund" in warnings[1]


def test_every_problem_comes_at_once_with_no_traceback(tmp_path):
    modules = {
        "syntax": "x = 1\ndef f(:",
        "raises": "import os\n\nos.environ['NO_SUCH_VARIABLE']",
        "imports": "import no_such_package",
        "version": JOB.format(version="one", name="approval"),
        "idle": "from sagabus import Participant\nidle = Participant('idle')",
    }
    for name, source in modules.items():
        (tmp_path / f"{name}.py").write_text(source)
    ran = spawn("check", *modules, "absent", cwd=tmp_path, PYTHONPATH=ROOT)
    assert ran.status == 1 and ran.out.endswith("6 problems, 0 warnings.\n")
    for part in "syntax.py, line 2", "raises.py, line 3", "no_such_package", "one", "has no handlers", "'absent'":
        assert part in ran.out


def test_live_names_stranded_runs_and_changed_graphs(desk, tmp_path):
    def problems(version, name):
        (tmp_path / f"{name}{version[-3]}.py").write_text(JOB.format(version=version, name=name))
        ran = spawn(
            "check", f"{name}{version[-3]}", "--live", "--json", cwd=tmp_path, PYTHONPATH=ROOT, **desk.variables
        )
        found = json.loads(ran.out)["problems"]
        assert ran.status == bool(found)
        return found

    desk("send", "job.open", "{}", "--id", "!live").ok()
    desk.reaches("!live", status="running")
    assert problems("1.0.1", "approval") == []
    (renamed,), (stranded,) = problems("1.0.1", "renamed"), problems("1.1.0", "approval")
    assert 'step "approval" is gone' in renamed
    assert "no version 1.0" in stranded and "!live" in stranded


def test_live_creates_nothing_for_a_saga_that_was_never_deployed(empty):
    empty("check", "consumers", "--live").ok()
    assert empty.topics() == set()


def test_graph_draws_joins_fallbacks_and_compensations():
    lines = {line.strip() for line in call("graph", "consumers", "--saga", "trip").ok().out.splitlines()}
    assert lines >= {
        "flowchart TD",
        "start --> s1",
        "start --> s2",
        "s2 -- failed --> s3",
        "j1{all} --> s4",
        "j2{any} --> j1",
        's4["issue_tickets<br>flights.issue-ticket<br>for each item"]',
        's4 -. undo .-> s4u["void_ticket<br>flights.void-ticket"]:::undo',
        's5(["approval<br>waits for trip.approved<br>fails on trip.rejected"])',
    }
    assert 's4{{"ship<br>shipping.ship<br>pivot"}}' in call("graph", "consumers.checkout", "--json").json["mermaid"]
    call("graph", "consumers.stock").fails(3, "no saga")


class Mark(Command, type="marked.start"): ...


def test_a_functions_name_is_no_markup():
    async def act() -> None: ...

    async def undo() -> None: ...

    undo.__name__ = undo.__qualname__ = '"]<img>'
    saga = Saga("marked", version="1.0.0", start=Mark)
    saga.local(act, compensate=undo, name="end")
    assert '["#34;#93;#60;img#62;"]' in mermaid(saga.plan())
