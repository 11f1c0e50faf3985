"""A step and its arguments as text, for the fingerprint."""

import inspect
import json
import pickle
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...storage.digests import digest


def describe(value: Any) -> str:
    """The same in every process for equal values, functions from a notebook included."""
    seen: dict[int, Any] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            items = [plain(each) for each in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        if id(value) in seen:
            return "again"
        seen[id(value)] = value
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        return plain(_parts(value))

    return json.dumps(plain(value), sort_keys=True)


def _parts(value: Any) -> Any:
    match value:
        case ModuleType():
            return value.__name__
        case FunctionType() if value.__module__ == "__main__" or "<" in value.__qualname__:
            variables = inspect.getclosurevars(value)
            named = variables.globals if value.__module__ == "__main__" else {}
            return value.__code__, value.__defaults__, value.__kwdefaults__, dict(variables.nonlocals), dict(named)
        case type() if value.__module__ == "__main__" or "<" in value.__qualname__:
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
