"""Each text file here is a dialogue with a tracker, so a change of behaviour shows as a diff. See README.md."""

import difflib
import os
import re
from pathlib import Path

import pytest

from tests.transcripts.dialogue import Dialogue, NotSent

# An input with its continuation lines, and then its output, which is indented.
EXCHANGE = re.compile(r"^(>>> .*\n(?:\.\.\. .*\n)*)(?:    .*\n)*", re.MULTILINE)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)
def test_transcript(path, sandbox):
    dialogue, written = Dialogue(sandbox), path.read_text()

    def replay(exchange):
        try:
            lines = dialogue.play("\n".join(line[4:] for line in exchange[1].splitlines()))
        except NotSent as name:
            lines = [f"no such command: {name}"]
        except Exception as error:
            error.add_note(f"{path.name}, line {written.count(chr(10), 0, exchange.start()) + 1}: {exchange[1]}")
            raise
        return exchange[1] + "".join(f"    {line}\n" for line in lines)

    played, exchanges = EXCHANGE.subn(replay, written)
    assert exchanges
    if os.environ.get("REWRITE_TRANSCRIPTS"):
        path.write_text(played)
    elif played != written:
        diff = difflib.unified_diff(written.splitlines(True), played.splitlines(True), path.name, "this build", n=8)
        pytest.fail("".join(diff) + "\nIf that is intended, run again with REWRITE_TRANSCRIPTS=1.", pytrace=False)
