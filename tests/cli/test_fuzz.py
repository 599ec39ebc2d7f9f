"""Whatever is typed, the command line answers with a message and an exit code, and the service goes on."""

import random
import tracemalloc

import pytest

from tests.cli.terminal import call

PIECES = [
    *("", " ", "-", "{", "}", "[", "]", '"', "\\", ",", ":", "{}", "null", "NaN", "1e999", "-0", "1.5", "9" * 5000),
    *("\0", "\n", "\x1b[2J", "\udc80", "\ufeff", "\uffff", "日本", "[bold]", "%s", "../", "7d", "1.2", "stuck"),
    *('{"count": 1}', '{"by": "me"}', '{"a":' * 3000, "[" * 100_000, "x" * 600_000, "job.open", "job.approved"),
]
# Each `?` is filled with pieces. No address is among them.
FORMS = [
    "send job.open ? --id fuzz",
    "send job.open {} --id ?",
    "send ? {} --id fuzz",
    "show job ?",
    "show ? fuzz",
    "list job --prefix ? --step ?",
    "list job --older-than ?",
    "list job --version ? --limit ?",
    "list job --status ?",
    "pause job fuzz-none --why ?",
    "resolve job fuzz-none --as done --step ? --item ?",
    "resolve job fuzz-none --as done --answer ?",
    "dead show job ?",
]
MOST_BYTES = 100_000_000


@pytest.mark.parametrize("form", FORMS)
def test_any_text_gets_an_answer_and_no_traceback(fuzzed, form):
    rng = random.Random(form)
    for _ in range(12):
        typed = ["".join(rng.choices(PIECES, k=rng.randint(1, 2))) if word == "?" else word for word in form.split()]
        tracemalloc.start()
        try:
            ran = call(*typed, **fuzzed.variables)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        shown = [word[:60] for word in typed]
        assert ran.status in (0, None) or ran.err.strip(), shown
        assert "\x1b" not in ran.out + ran.err, shown
        assert peak < MOST_BYTES, shown
    fuzzed("list", "job").ok()
