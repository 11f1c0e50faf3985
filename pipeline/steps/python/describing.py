"""A step and its arguments as text, for the fingerprint."""

import dis
import inspect
import json
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from ...storage.digests import digest
from ..user_code import modules_named_by


class Description(NamedTuple):
    """The same in every process for equal values, functions from a notebook included."""

    own: str
    further: str
    """The code that it reaches only in roundabout ways. Format 1 did not record this."""
    modules: set[str]


def describe(value: Any) -> Description:
    seen: dict[int, Any] = {}
    further: list[Any] = []
    modules: set[str] = set()

    def plain(value: Any) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        modules.update(modules_named_by(value))
        if isinstance(value, list | tuple | set | frozenset):
            items = [plain(each) for each in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        if id(value) in seen:
            return "again"
        seen[id(value)] = value
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        further.extend(_further_parts(value))
        return plain(_parts(value))

    own = json.dumps(plain(value), sort_keys=True)
    return Description(own, json.dumps(plain(further), sort_keys=True), modules)  # the list grows as it is read


def _parts(value: Any) -> Any:
    match value:
        case ModuleType():
            return value.__name__
        case FunctionType() if _is_unimportable(value):
            variables = inspect.getclosurevars(value)
            named = variables.globals if value.__module__ == "__main__" else {}
            return value.__code__, value.__defaults__, value.__kwdefaults__, dict(variables.nonlocals), dict(named)
        case type() if _is_unimportable(value):
            return {name: each for name, each in vars(value).items() if callable(each) or not name.startswith("_")}
        case FunctionType() | type():
            return f"{value.__module__}:{value.__qualname__}"
        case CodeType():
            return digest(value.co_code), value.co_consts, value.co_names
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
    if callable(value) and hasattr(value, "__dict__"):
        return type(value), vars(value)
    with suppress(Exception):
        return digest(pickle.dumps(value))
    return type(value)


def _further_parts(value: Any) -> list[Any]:
    match value:
        case FunctionType() if value.__module__ == "__main__":
            return [value.__globals__.get(name) for name in _globals_in(value.__code__)]
        case type() if _is_unimportable(value):
            wrapped = classmethod | property | cached_property
            private = {name for name in vars(value) if name.startswith("_") and not name.endswith("_")}
            members = (each for name, each in vars(value).items() if name in private or isinstance(each, wrapped))
            return [*value.__bases__, *members]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case cached_property():
            return [value.func]
    return []


def _is_unimportable(value: FunctionType | type) -> bool:
    return value.__module__ == "__main__" or "<" in value.__qualname__


def _globals_in(code: CodeType) -> Iterator[str]:
    """Also those of its comprehensions and inner functions, which `inspect` leaves out."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_in(inner)
