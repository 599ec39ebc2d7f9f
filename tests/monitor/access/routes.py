"""Every route of the API, found in the source, so that a new one is tested without being named."""

import importlib
import pkgutil
import re

import sagabus.monitor


def paths(method):
    modules = pkgutil.walk_packages(sagabus.monitor.__path__, "sagabus.monitor.")
    routes = [route for each in modules for route in getattr(importlib.import_module(each.name), "routes", ())]
    return sorted({re.sub(r":[^}]*}", "}", route.path) for route in routes if route.method == method})
