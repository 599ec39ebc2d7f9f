"""The `sagabus` command."""

import sys

import typer

from sagabus.cli import run
from sagabus.errors import SagabusError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)


@app.callback()
def _root() -> None:
    """Sagas on Apache Kafka."""


def main() -> None:
    try:
        app()
    except SagabusError as error:
        sys.exit(str(error))
