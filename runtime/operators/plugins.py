"""Operators and kernels that hold only where they are asked for, and not for the whole process."""

import sys
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

_RUNTIME = __name__.rpartition("operators.")[0]
_plugged_in: ContextVar[set[int]] = ContextVar("plugged_in")
_owners: dict[Hashable, ModuleType] = {}
_is_extended = False


@contextmanager
def plugged_in(modules: set[int]) -> Iterator[None]:
    """What these modules registered is in force meanwhile, in this thread or task. They are given by their `id`.

    A module that registers something meanwhile is added to them, and it holds nowhere else.
    """
    token = _plugged_in.set(modules)
    try:
        yield
    finally:
        _plugged_in.reset(token)


def note_owner(definition: Hashable) -> None:
    """Of an operator or a kernel that is being registered: the module that is being imported."""
    _owners.pop(definition, None)
    importing = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>")
    name = next((frame.f_globals.get("__name__") for frame in importing), None) or ""
    if not name.startswith(_RUNTIME):
        note_extension()
        if name in sys.modules and (modules := _plugged_in.get(None)) is not None:
            _owners[definition] = sys.modules[name]
            modules.add(id(sys.modules[name]))


def note_extension() -> None:
    global _is_extended
    _is_extended = True


def is_extended() -> bool:
    """Whether this process has ever had other operators or kernels than our own."""
    return _is_extended


def is_in_force(definition: Hashable) -> bool:
    return definition not in _owners or id(_owners[definition]) in _plugged_in.get(())
