"""The manual is true: its examples run, its links lead somewhere, and its API page follows the code."""

import inspect
import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from sagabus import Settings, errors
from sagabus.plan import limits
from tests import api_page
from tests.support.tools import require

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\(([^)\s]+)\)")
OWN_FILE = re.compile(r"# ([\w/]+\.(?:py|ini))\n")
NO_TESTS = pytest.ExitCode.NO_TESTS_COLLECTED

MERMAID = ["mermaid@13.0.0", "jsdom@31.3.0"]
PARSE_PICTURES = """
import { readFileSync } from "node:fs";
import { JSDOM } from "jsdom";
globalThis.window = new JSDOM().window;
const { default: mermaid } = await import("mermaid");
const errors = [];
for (const picture of JSON.parse(readFileSync(0))) errors.push(await mermaid.parse(picture).then(() => "", String));
console.log(JSON.stringify(errors));
"""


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
            (folder / named[1]).parent.mkdir(exist_ok=True)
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


def test_pictures_parse():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "sagabus" / "-".join(MERMAID).replace("@", "-")
    if not (installed := folder / "installed").exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", folder]
        subprocess.run([require("npm"), "install", *options, *MERMAID], check=True)
        installed.touch()
    pictures = [block[3] for page in PAGES for block in FENCE.finditer(page.read_text()) if block[2] == "mermaid"]
    given = json.dumps(["flowchart TD\n    a --> [", *pictures]).encode()
    command = [require("node"), "--input-type=module", "-e", PARSE_PICTURES]
    of_the_broken_one, *problems = json.loads(subprocess.check_output(command, cwd=folder, input=given))
    assert "Error at line 2" in of_the_broken_one
    assert problems == [""] * len(pictures)


def undocumented():
    for package, names in api_page.public_names().items():
        for name in names:
            if not api_page.docstring(*api_page.definition(package, name)):
                yield name
            thing = getattr(import_module(package), name)
            for attribute, member in vars(thing).items() if inspect.isclass(thing) else ():
                is_method = inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
                if is_method and not attribute.startswith("_") and not member.__doc__:
                    yield f"{name}.{attribute}"


def test_every_public_name_has_a_docstring():
    assert list(undocumented()) == []


def test_the_api_page_is_current():
    assert api_page.PAGE.read_text() == api_page.render(), "Run `python -m tests.api_page`."


def test_nothing_says_to_install_sagabus_from_pypi():
    """The package of that name on PyPI is not ours."""
    by_name = re.compile(r"(?<![/\w])sagabus\[|install ['\"`]?sagabus\b(?! from)")
    files = [*PAGES, *ROOT.glob("sagabus/**/*.py"), *ROOT.glob("sagabus/**/*.md")]
    assert [file.name for file in files if by_name.search(file.read_text())] == []
