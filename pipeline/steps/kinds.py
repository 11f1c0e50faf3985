"""The kinds of step, found by importing this folder."""

import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path

from .step import StepOptions


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"..{module.name}", __name__)


def step_kinds() -> list[type[StepOptions]]:
    """One that takes any further keys comes first, since those may be the keys of another."""
    _import_all()
    return sorted(StepOptions.__subclasses__(), key=lambda kind: (kind.model_config.get("extra") != "allow", kind.key))
