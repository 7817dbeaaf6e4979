"""`make bench-wide`. Each module here has a list `CASES`, and is picked up by itself."""

import pkgutil
from importlib import import_module

from bench.wide.case import Case


def cases() -> dict[str, Case]:
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {case.name: case for module in modules for case in getattr(module, "CASES", ())}
