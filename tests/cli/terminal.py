"""The command line as a test uses it."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from sagabus.cli import main
from tests.support.processes import ROOT

SAGABUS = [sys.executable, "-m", "sagabus"]


@dataclass
class Ran:
    status: int
    out: str
    err: str

    def __post_init__(self):
        assert "Traceback" not in self.err, self.err

    @property
    def lines(self):
        return [json.loads(line) for line in self.ok().out.splitlines()]

    @property
    def json(self):
        return json.loads(self.ok().out)

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self

    def fails(self, status, saying):
        """With one line that says why."""
        assert (self.status, self.err.count("\n")) == (status, 1) and saying in self.err, self


def environment(**variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("SAGABUS_", "SHOP_"))}
    return kept | {name: str(value) for name, value in variables.items()}


def spawn(*arguments, cwd=ROOT, stdin=b"", program=SAGABUS, **variables):
    """In a process of its own."""
    command = [*program, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment(**variables), input=stdin, capture_output=True, timeout=280)
    return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())


def call(*arguments, **variables):
    """In this process, which saves starting Python."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.multiple(sys, argv=["sagabus", *map(str, arguments)], stdin=io.StringIO(), stdout=out, stderr=err),
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        contextlib.chdir(ROOT),
    ):
        try:
            main()
        except SystemExit as exit:
            status = exit.code
    return Ran(status, out.getvalue(), err.getvalue())
