"""Whatever cannot work is refused before anything runs, with where, what and what to do."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from sagabus import START, Command, Completed, Context, DefinitionError, Event, From, Participant, Retry, Saga, any_of
from tests.cases.kit import (
    NO,
    THRICE,
    Approved,
    Desk,
    Did,
    Do,
    Go,
    Poked,
    Undo,
    chain,
    doing,
    job,
    problems,
    step,
    undoing,
)


def wants(annotation, returns=Do):
    def asks(it): ...

    asks.__annotations__ = {"it": annotation, "return": returns}
    return asks


async def asynchronous() -> Do: ...
def undeclared(go: Go): ...
def untyped(one, two) -> Do: ...
def starred(*events) -> Do: ...
def unknown_name(go: "Missing") -> Do: ...  # noqa: F821
def many() -> list[Do]: ...
def many_undos() -> list[Undo]: ...
def elsewhere() -> Go: ...
async def opaque() -> Participant: ...


class Keyed(Command, type="job.keyed", key="account"):
    account: str


def never(go):
    return False


# Each builds on a saga `s` that has one step, `a`.
PLANS = [
    (lambda s, a: step(s, "a", after=START), "a", "declared 2 times. Give each its own `name=`"),
    (lambda s, a: s.step(doing("b"), name="b c"), "b c", "Give it `name=`"),
    (lambda s, a: s.step(name="b"), "b", "Give it a function, or `compensate=`"),
    (lambda s, a: step(s, "b", retries=3), "b", "takes no `retries`. It takes: after"),
    (lambda s, a: s.wait(Approved, retry=THRICE), "Approved", "takes no `retry`"),
    (lambda s, a: s.step(asynchronous), "asynchronous", "Remove `async`, or make it a `local` step"),
    (lambda s, a: s.step(undeclared), "undeclared", "declare the command that it returns"),
    (lambda s, a: s.step(untyped), "untyped", "because it has no type. Annotate it"),
    (lambda s, a: s.step(starred), "starred", "Use plain parameters"),
    (lambda s, a: s.step(unknown_name), "unknown_name", "Import each name at the top"),
    (lambda s, a: s.step(Do(name="b"), name="b"), "b", "Pass the function itself"),
    (lambda s, a: s.local(opaque), "opaque", "cannot store what opaque returns"),
    (lambda s, a: s.wait(Do), "Do", "Give an Event class"),
    (lambda s, a: s.wait(Completed), "Completed", "Use a child saga"),
    (lambda s, a: s.wait(Approved, fails_on=Approved), "Approved", "Choose one"),
    (lambda s, a: step(s, "b", compensate=many_undos), "b", "called for each item: return one"),
    # Durations and policies
    (lambda s, a: step(s, "b", timeout=0), "b", "Give more than 0 seconds"),
    (lambda s, a: step(s, "b", timeout=float("nan")), "b", "Give more than 0 seconds"),
    (lambda s, a: step(s, "b", timeout="5s"), "b", "Give seconds as a number, or a timedelta"),
    (lambda s, a: s.sleep(-1), "sleep", "Give 0 seconds to 100 years"),
    (lambda s, a: step(s, "b", retry=3), "b", "Retry.exponential(retries=3)"),
    (lambda s, a: step(s, "b", retry=Retry(3)), "b", "Build the policy with"),
    (lambda s, a: step(s, "b", retry=Retry.constant(-1)), "b", "Give a whole number"),
    (lambda s, a: step(s, "b", retry=Retry.exponential(3, rate=0.5)), "b", "Give 1 or more"),
    (lambda s, a: step(s, "b", retry=Retry.constant(3, jitter=2)), "b", "Give a fraction from 0 to 1"),
    (lambda s, a: step(s, "b", retry=Retry.constant(3, on=OSError)), "b", "not a list of exception classes"),
    (lambda s, a: step(s, "b", retry=Retry.constant(3, on=[OSError], never=[OSError])), "b", "Remove it from one"),
    (lambda s, a: step(s, "b", retry=Retry.constant(3, on=[OSError], when=bool)), "b", "Give either it"),
    (lambda s, a: step(s, "b", compensation_retry=Retry.constant(3, limit=1)), "b", "`limit` is not an option"),
    # What cannot be undone
    (lambda s, a: step(s, "b", compensate=None, timeout=5), "b", "Give it `compensate=`, or `read_only=True`"),
    (lambda s, a: step(s, "b", pivot=True, timeout=5), "b", "silence does not say whether it happened"),
    (lambda s, a: step(s, "b", compensate=elsewhere, timeout=5), "b", "Send both to one service"),
    (lambda s, a: step(s, "b", pivot=True, compensate=undoing("b")), "b", "contradict each other"),
    (lambda s, a: step(s, "b", read_only=True, compensate=undoing("b")), "b", "contradict each other"),
    (lambda s, a: step(s, "b", compensate=None, compensate_on_failure=True), "b", "nothing to send"),
    (lambda s, a: (step(s, "b", pivot=True), step(s, "c")), "b", "Move it before the pivot"),
    (lambda s, a: step(s, "b", pivot=True, after=START), "b", 'not ordered with "a"'),
    (lambda s, a: s.step(many, pivot=True), "many", "Make the pivot one command"),
    (
        lambda s, a: (step(s, "b", pivot=True), s.on(Poked, doing("c"), compensate=undoing("c"))),
        "b",
        'reaction "c" has a compensation',
    ),
    (
        lambda s, a: (step(s, "b", pivot=True), s.step(doing("d"), after=s.step(doing("c")).failed, when=never)),
        "b",
        "Make one unconditional",
    ),
    # Paths
    (lambda s, a: step(s, "b", after="typo"), "b", "which is not one of its steps"),
    (lambda s, a: step(s, "b", after=[a, a.failed]), "b", "For alternatives use `any_of`"),
    (
        lambda s, a: (step(s, "f", after=a.failed), step(s, "j", after=[a, step(s, "b", after=START)])),
        "j",
        "Join on `any_of(step, its_fallback)`",
    ),
    (lambda s, a: step(s, "b", after=s.sleep(1).failed), "sleep", "cannot fail"),
    # Parameters
    (lambda s, a: s.step(wants(Approved)), "asks", "which nothing gives it. Ask for Go, RunInfo"),
    (lambda s, a: s.step(wants(Context)), "asks", "RunInfo"),
    (lambda s, a: s.step(wants(Did), after=START), "asks", "does not come before. Use `after=`"),
    (lambda s, a: (step(s, "b"), s.step(wants(Did))), "asks", 'Say which: `Annotated[Did, From("b")]`'),
    (lambda s, a: s.step(wants(Annotated[Did, From("z")])), "asks", "there is no such step"),
    (lambda s, a: s.step(wants(Did), after=a.finished), "asks", "Declare the parameter as `Did | None`"),
    (lambda s, a: (s.wait(Approved, when=never), s.step(wants(Approved))), "asks", "can be skipped"),
    (lambda s, a: (s.wait(Approved | Poked), s.step(wants(Poked))), "asks", "can end in another way"),
    (
        lambda s, a: s.step(wants(Approved), after=any_of(a, s.wait(Approved))),
        "asks",
        "may not have succeeded by then",
    ),
    (lambda s, a: (s.step(many), s.step(wants(Annotated[Did, From("many")]))), "asks", "Declare it as `list[Did]`"),
    (lambda s, a: step(s, "b", compensate=wants(Did, Undo)), "b", "also runs when the outcome is unknown"),
    (lambda s, a: s.on(Poked | Approved, wants(Poked)), "asks", "Declare the parameter as all of them"),
    (lambda s, a: s.result(wants(Approved, str)), "result", "which nothing gives it"),
]


@pytest.mark.parametrize(("build", "name", "remedy"), PLANS, ids=[remedy for *_, remedy in PLANS])
def test_a_step_that_cannot_work(build, name, remedy):
    saga = job()
    build(saga, step(saga, "a"))
    found = problems(saga)
    assert all(problem.startswith(f'Saga "job" 1.0.0: step "{name}" ') for problem in found)
    assert remedy in found[0]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"name": "my job"}, "needs a name of up to 74 ASCII letters"),
        ({"name": "other"}, 'Begin that type with "other."'),
        ({"version": "1.01.0"}, 'Write three numbers, such as "1.0.0"'),
        ({"version": 1}, "malformed version"),
        ({"start": dict}, "Give a Command or Event class"),
        ({"start": Keyed}, "keyed by its ProcessId"),
        ({"on_failure": "ignore"}, 'Write "compensate" or "compensate-failed"'),
        ({"retry": 3}, "is not a retry policy"),
        ({"deadline": -1}, "`deadline`"),
        ({"retention": 0}, "`retention`"),
        ({"overdue_after": None}, "`overdue_after`"),
        ({"propagate": "tenant"}, 'Write ["tenant"]'),
        ({"until": Do}, "Give an Event class"),
    ],
    ids=str,
)
def test_a_saga_that_cannot_work(options, remedy):
    saga = Saga(**{"name": "job", "version": "1.0.0", "start": Go, **options})
    step(saga, "a")
    assert remedy in problems(saga)[0]


def test_a_cycle_is_spelled_out():
    saga = job()
    step(saga, "a", after="b")
    step(saga, "b")
    assert "has a cycle: a -> b -> a" in problems(saga)[0]


def test_reactions_alone_need_an_ending():
    saga = job()
    saga.on(Poked, doing("a"))
    assert "Name its last event with `until=`" in problems(saga)[0]


def test_all_at_once_takes_no_edges():
    saga = chain("a", on_failure="compensate-failed")
    step(saga, "b", after="a")
    assert "independent steps all start at once" in problems(saga)[0]


def test_the_limit_on_steps(play):
    names = [f"s{number}" for number in range(1001)]
    assert "1,001 steps, over the limit of 1,000" in problems(chain(names))[0]
    scene = play(chain(names[:1000]), s999=NO)
    assert (scene.end().status, len(scene.desk.calls)) == ("compensated", 1999)


def test_every_problem_of_every_definition_is_reported_at_once():
    saga = job("1.0")
    step(saga, "a", retry=3)
    saga.step(wants(Approved))
    step(saga, "c", pivot=True, timeout=5)
    found = problems(saga, Participant("idle"), Desk().participant, Desk().participant)
    expected = [
        "malformed version",
        "not a retry policy",
        "nothing gives it",
        "pivot with",
        "no handlers",
        "Two services",
    ]
    assert [words in problem for words, problem in zip(expected, found, strict=True)] == [True] * 6


class Needy(BaseModel):
    balance: int


async def do(command: Do) -> Did: ...
async def undo_trusting(command: Undo, did: Did) -> None: ...
async def foreign(command: Go) -> None: ...
async def misanswers(command: Do) -> Approved: ...
async def on_poked(event: Poked) -> None: ...
async def on_completed(event: Completed) -> None: ...
async def unsupplied(command: Do, pool: dict) -> Did: ...
async def unannotated(command: Do, ctx) -> Did: ...


HANDLERS = [
    (lambda p: p.handle(on_poked), "Use `on` for events"),
    (lambda p: p.on(do), "Use `handle` for commands"),
    (lambda p: p.handle(foreign), 'Begin that type with "desk."'),
    (lambda p: p.handle(misanswers), "Add it to `Command[...]`"),
    (lambda p: (p.handle(do), p.handle(wants(Do, Did))), "Merge them"),
    (lambda p: (p.handle(do), p.handle(undo_trusting)), "Declare the parameter as `Did | None`"),
    (lambda p: p.handle(unsupplied), "its lifespans yield none"),
    (lambda p: p.handle(unannotated), "for example as `Context`"),
    (lambda p: p.handle(do, timeout=3), "takes no `timeout`"),
    (lambda p: p.handle(do, retry=3), "is not a retry policy"),
    (lambda p: p.handle(do, middleware=[print]), "`async (message, ctx, call_next)`"),
    (lambda p: p.on(on_completed), 'Say whose: `on(of="checkout")`'),
    (lambda p: p.on(on_poked, key="account"), "is not a field of Poked"),
]


@pytest.mark.parametrize(("build", "remedy"), HANDLERS, ids=[remedy for _, remedy in HANDLERS])
def test_a_handler_that_cannot_work(build, remedy):
    desk = Participant("desk")
    build(desk)
    [problem] = problems(desk)
    assert problem.startswith('Participant "desk": handler ')
    assert remedy in problem


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"name": "sagabus"}, "needs a name"),
        ({"state": Needy}, "a default for every field"),
        ({"concurrency": 0}, "at least 1"),
        ({"retention": -1}, "`retention`"),
        ({"propagate": "tenant"}, 'Write ["tenant"]'),
    ],
    ids=str,
)
def test_a_participant_that_cannot_work(options, remedy):
    participant = Participant(**{"name": "desk", **options})
    participant.on(on_poked)
    assert remedy in problems(participant)[0]


@pytest.mark.parametrize(
    ("base", "options", "body", "remedy"),
    [
        (Event, {"type": "charged"}, {}, 'Write "service.name"'),
        (Event, {"type": "sagabus.mine"}, {}, "is reserved"),
        (Command, {"type": "a.b", "key": "account"}, {}, "must name a field of a command"),
        (Command[int], {"type": "a.b"}, {}, "is not an Event or Failure class"),
        (Command[Did | None], {"type": "a.b"}, {}, "None"),
        (Event, {"type": "a.b"}, {"__annotations__": {"card": list[SecretStr]}}, "written as asterisks"),
        (Event, {"type": "a.b"}, {"__annotations__": {"x": int}, "x": Field(exclude=True)}, "Remove its `exclude`"),
    ],
)
def test_a_message_class_that_cannot_work(base, options, body, remedy):
    with pytest.raises(DefinitionError) as raised:
        type(base)("Bad", (base,), {"__module__": __name__, **body}, **options)
    assert remedy in str(raised.value)


def test_a_saga_that_is_refused_changes_no_other():
    class Errand(Command, type="errands.run"): ...

    def errand() -> Errand:
        return Errand()

    assert problems(Saga("misnamed", version="1.0.0", start=Errand))
    saga = job()
    saga.step(errand, timeout=5)
    assert "no way to undo" in problems(saga)[0]


def test_the_limit_on_branches():
    saga = job()
    last = step(saga, "first")
    for number in range(201):
        last = step(saga, f"s{number}", after=last.finished)
    assert "more than 200 steps with `failed` or `finished` edges" in problems(saga)[0]
