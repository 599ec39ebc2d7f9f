"""The manual is true: its examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sagabus import Settings, errors
from sagabus.plan import limits

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")
OWN_FILE = re.compile(r"# (\w+\.py)\n")
NO_TESTS = pytest.ExitCode.NO_TESTS_COLLECTED


def module_of(text):
    """A page's Python blocks, each line where it was, so that a traceback gives the page's line numbers."""
    lines = [""] * text.count("\n")
    for block in FENCE.finditer(text):
        if block[2] == "python" and not OWN_FILE.match(block[3]):
            first = text.count("\n", 0, block.start(3))
            for number, line in enumerate(block[3].splitlines(), first):
                lines[number] = line.removeprefix(block[1])
    return "\n".join(lines) + "\n"


def run_examples(text, folder):
    """In a process of its own, as a reader would: a page may install a tracer or name a type that another does."""
    (folder / "test_page.py").write_text(module_of(text))
    for block in FENCE.finditer(text):
        if named := OWN_FILE.match(block[3]):
            (folder / named[1]).write_text(block[3])
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-o", "asyncio_mode=auto", "test_page.py"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=240)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    for link in LINK.findall(prose):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                yield link


@pytest.mark.parametrize("page", [p for p in PAGES if module_of(p.read_text()).strip()], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    ran = run_examples(page.read_text(), tmp_path)
    assert ran.returncode in (0, NO_TESTS), f"test_page.py is {page.name}, line for line.\n{ran.stdout}{ran.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_wrong_example_is_found_at_its_line(tmp_path):
    page = "# A\n```python\nx = 1\n```\n```sh\nls -l\n```\n```python\ndef test_x(sandbox):\n    assert x == 2\n```\n"
    ran = run_examples(page, tmp_path)
    assert ran.returncode == pytest.ExitCode.TESTS_FAILED
    assert "test_page.py:10" in ran.stdout


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## The `pivot`\n[a](a.md#the-pivot) [b](b.md) [c](#pivots) [d](https://example.com) `x[0](y)`\n")
    assert list(broken_links(page)) == ["b.md", "#pivots"]


def _is_error(thing):
    return isinstance(thing, type) and issubclass(thing, Exception)


def test_the_reference_has_every_setting_limit_and_error():
    text = (ROOT / "docs/reference.md").read_text()
    numbers = [value for name, value in vars(limits).items() if name.isupper()]
    names = [*Settings.model_fields, *(name for name in dir(errors) if _is_error(getattr(errors, name)))]
    assert [number for number in numbers if f"| {number:,} |" not in text] == []
    assert [name for name in names if f"`{name}`" not in text] == []
