"""Giving handlers and middleware what the lifespans have yielded, by type."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from sagabus.plan.signatures import UNSAID, Problem, Wanted, name_of, signature

_OWN_PARAMS = 3


def supplied(wants: Mapping[str, Wanted], defaults: Collection[str], resources: list[Any]) -> dict[str, Any]:
    """By parameter. Raises `Problem`."""
    given = {}
    for name, wanted in wants.items():
        found = [resource for resource in resources if resource is not None and wanted.accepts(type(resource))]
        if len(found) > 1 or (not found and not wanted.optional):
            count = "more than one" if found else "none"
            classes = ", ".join(type(resource).__name__ for resource in resources)
            have = f" A resource is found by its class, and they yield: {classes}." if resources else ""
            raise Problem(f"asks for {wanted} as `{name}`, and its lifespans yield {count}. Yield exactly one.{have}")
        if found or name not in defaults:
            given[name] = found[0] if found else None
    return given


def for_middleware(middleware: Callable[..., Any], resources: list[Any]) -> dict[str, Any]:
    """For its parameters after `call_next`. A default other than None is kept: it is a setting of the middleware's."""
    # A decorator may supply parameters of the function that it wraps, so only its own count unless it passes all on.
    own = inspect.signature(middleware, follow_wrapped=False, annotation_format=Format.STRING).parameters.values()
    is_open = any(each.kind is each.VAR_KEYWORD for each in own)
    declared = inspect.signature(middleware, follow_wrapped=is_open, annotation_format=Format.STRING)
    further = list(declared.parameters.values())[_OWN_PARAMS:]
    named = [each for each in further if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if bare := [each.name for each in named if each.annotation is UNSAID and each.default is UNSAID]:
        raise Problem(f"has middleware, {name_of(middleware)}, whose `{bare[0]}` has no type. Annotate it.")
    asked = [
        each for each in named if each.annotation is not UNSAID and (each.default is UNSAID or each.default is None)
    ]
    defaults = [each.name for each in asked if each.default is None]
    if len(defaults) == len(asked) and not (asked and resources):
        return {}
    try:
        wants = {each.name: Wanted.of(signature(middleware).parameters[each.name].annotation) for each in asked}
        return supplied(wants | {name: replace(wants[name], optional=True) for name in defaults}, defaults, resources)
    except Problem as problem:
        raise Problem(f"has middleware, {name_of(middleware)}, that {problem.args[0]}") from None
