"""Makes docs/api.md from the code: `python -m tests.api_page`.

It reads the source and not `inspect.signature`, so that the page has the aliases that the code uses, and is the same
on every version of Python. A member whose docstring begins with "Internal:" is left out.
"""

import ast
import inspect
import textwrap
from functools import cache
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/api.md"
PACKAGES = [
    "sagabus",
    "sagabus.testing",
    "sagabus.sql",
    "sagabus.django",
    "sagabus.bridge",
    "sagabus.broker",
    "sagabus.repartition",
]
# Users are handed these, but have no need to import them.
RETURNED = {
    "sagabus.blobs.blobs": ["Swept"],
    "sagabus.participant": ["Original"],
    "sagabus.transactional.outbox": ["Outbox"],
    "sagabus.wire.claims": ["LockedKey", "Schedule", "UnmatchedEvent"],
    "sagabus.wire.requests": ["Entry", "Holding", "Pending", "RunPage", "RunSummary"],
}
WIDTH = 120

HEAD = """\
# API

Every public name, with its signature. `python -m tests.api_page` makes this page from the code. A `Duration` is
seconds or a `timedelta`. The options of [sagas and steps](sagas.md#step-options), [retries](time.md#retries) and
[participants](participants.md#options), and the [settings](reference.md#settings), are explained on their own pages.
"""


def public_names():
    """By the package to import them from."""
    return {package: sorted(import_module(package).__all__) for package in PACKAGES} | RETURNED


@cache
def _statements(module):
    tree = ast.parse(inspect.getsource(import_module(module)))
    return [each for node in tree.body for each in (node.body if isinstance(node, ast.If) else [node])]


def _name(node):
    match node:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return getattr(node, "name", "")


def definition(module, name):
    """The module that defines the name, and the statement that does."""
    for node in _statements(module):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module, name)
        if _name(node) == name:
            return module, node
    raise LookupError(f"{module} neither defines nor imports {name}.")


def docstring(module, node):
    """For a constant or an alias, it is the string that follows the assignment."""
    if not isinstance(node, ast.Assign):
        return ast.get_docstring(node) or ""
    statements = _statements(module)
    return ast.get_docstring(ast.Module(statements[statements.index(node) + 1 :], [])) or ""


def _quoted(text):
    text = text.partition("\n\nArgs:")[0]
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""' if text else "..."


def _options(module, name):
    """The keys of a TypedDict, as parameters."""
    module, node = definition(module, name)
    inherited = [key for base in node.bases if base.id != "TypedDict" for key in _options(module, base.id)]
    return inherited + [f"{ast.unparse(key)} = ..." for key in node.body if isinstance(key, ast.AnnAssign)]


def _parameter(module, argument, default):
    if isinstance(default, ast.Name):
        value = repr(getattr(import_module(module), default.id)).removeprefix("datetime.")
    else:
        value = default and ast.unparse(default)
    return ast.unparse(argument) + (f" = {value}" if value else "")


def _parameters(module, given):
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    first = [_parameter(module, *pair) for pair in zip(positional, defaults, strict=True)]
    if given.posonlyargs:
        first.insert(len(given.posonlyargs), "/")
    named = [_parameter(module, *pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    rest = []
    match given.kwarg:
        case ast.arg(annotation=ast.Subscript(value=ast.Name(id="Unpack"), slice=ast.Name(id=options))):
            named += _options(module, options)
        case ast.arg():
            rest = [f"**{ast.unparse(given.kwarg)}"]
    star = [f"*{ast.unparse(given.vararg)}"] if given.vararg else ["*"] if named else []
    return first + star + named + rest


def _function(module, node, text):
    marks = [f"@{mark}" for mark in map(ast.unparse, node.decorator_list) if mark in ("property", "classmethod")]
    opening = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    closing = f") -> {ast.unparse(node.returns)}:"
    parameters = _parameters(module, node.args)
    signature = opening + ", ".join(parameters) + closing
    if len(signature) > WIDTH - 4:
        unbroken = ", ".join(parameter.replace(" ", "\0") for parameter in parameters)
        lines = textwrap.wrap(unbroken, WIDTH - 8, break_long_words=False, break_on_hyphens=False)
        signature = "\n".join([opening, *("    " + line.replace("\0", " ") for line in lines), closing])
    return "\n".join([*marks, signature + ("\n" + textwrap.indent(_quoted(text), "    ") if text else " ...")])


def _methods(module, node):
    by_name = {}
    for member in node.body:
        if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef):
            if member.name == "__init__" or not member.name.startswith("_"):
                by_name.setdefault(member.name, []).append(member)
    for members in by_name.values():
        text = next(filter(None, map(ast.get_docstring, members)), "")
        overloads = [member for member in members if "overload" in map(ast.unparse, member.decorator_list)]
        *others, last = overloads or members[:1]
        if not text.startswith("Internal:"):
            yield "\n".join([*(_function(module, other, "") for other in others), _function(module, last, text)])


def _fields(module, node):
    """With those of the bases that are not on the page themselves."""
    listed = {name for names in public_names().values() for name in names}
    cls = getattr(import_module(module), node.name)
    for base in cls.__bases__:
        if base.__module__ == module and base.__name__ not in listed:
            yield from _fields(*definition(module, base.__name__))
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and not _name(field).startswith("_"):
            yield f"{_name(field)}: {ast.unparse(field.annotation)}"


def _stub(module, node):
    text = docstring(module, node)
    if isinstance(node, ast.Assign):
        value = ast.unparse(node.value) if isinstance(node.value, ast.Constant | ast.Subscript) else "..."
        return f"{_name(node)} = {value}" + (f"\n{_quoted(text)}" if text else "")
    if not isinstance(node, ast.ClassDef):
        return _function(module, node, text)
    bases = f"({', '.join(map(ast.unparse, node.bases))})" if node.bases else ""
    parts = [_quoted(text), "\n".join(_fields(module, node)), *_methods(module, node)]
    return f"class {node.name}{bases}:\n" + textwrap.indent("\n\n".join(filter(None, parts)), "    ")


def render():
    parts = [HEAD]
    for package, names in public_names().items():
        parts.append(f"## {package}\n")
        parts += [f"### {name}\n\n```pyi\n{_stub(*definition(package, name))}\n```\n" for name in names]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
