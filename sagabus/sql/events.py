"""Listening to one `Connection`. With SQLAlchemy's own way, that would cost more than the transaction's statements."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final, Literal

from sqlalchemy import Connection, Engine, event

Name = Literal["begin", "commit", "rollback", "before_cursor_execute", "after_cursor_execute"]

_LISTENERS: Final = "_sagabus_listeners"


def listenable(engine: Engine) -> Engine:
    """It shares the engine's pool, and leaves the engine itself as it is."""
    made = engine.execution_options()
    for name in "begin", "commit", "rollback", "after_cursor_execute":
        event.listen(made, name, partial(_notify, name))
    event.listen(made, "before_cursor_execute", _executing, retval=True)
    return made


def listen(connection: Connection, name: Name, listener: Callable[..., Any]) -> None:
    """The connection is of a `listenable` engine. Before a statement, a listener may return another to execute."""
    vars(connection).setdefault(_LISTENERS, {}).setdefault(name, []).append(listener)


def _notify(name: str, connection: Connection, *arguments: Any) -> None:
    for listener in _of(connection, name):
        listener(connection, *arguments)


def _executing(connection: Connection, cursor: Any, statement: str, parameters: Any, *_: Any) -> tuple[str, Any]:
    for listener in _of(connection, "before_cursor_execute"):
        statement = listener(statement) or statement
    return statement, parameters


def _of(connection: Connection, name: str) -> Any:
    return vars(connection).get(_LISTENERS, {}).get(name, ())
