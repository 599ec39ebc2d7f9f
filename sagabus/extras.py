"""Saying which extra is missing."""

from importlib.util import find_spec

from sagabus.errors import Refused


def require_extra(extra: str, user: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise Refused(
            f"{user} needs {' and '.join(missing)}. In your checkout of sagabus, run: pip install '.[{extra}]'"
        )
