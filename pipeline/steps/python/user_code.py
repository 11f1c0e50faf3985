"""Finds the code of a Python step or a plugin, and tells whether it has changed."""

import ast
import importlib
import inspect
import json
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ...errors import SpecError
from ...storage.digests import digest
from ..failures import place_of

_imported: dict[str, dict[str, tuple[Path, bytes]]] = {}
"""What each step's module was last imported from, as a notebook may edit it or move on to another folder."""
_plugins: dict[str, str] = {}
"""The digest of each plugin that this process has imported."""


def import_step(reference: str, folder: str) -> Any:
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise SpecError(f"Write a Python step as module:name, not {reference!r}.")
    with _importing(f"the Python step {reference}", folder):
        _forget_if_changed(module, _own_sources(module, [folder]))
        return reduce(getattr, name.split("."), importlib.import_module(module))


def import_plugin(module: str, folder: str) -> str:
    """Returns the digest of its code. What it registers cannot be taken back, so it is imported only once."""
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise SpecError(f"Write a plugin as the name of a module, such as my_kernels, not {module!r}.")
    with _importing(f"the plugin {module}", folder):
        code = digest(_digest_sources(module, folder))
        importlib.import_module(module)
    if _plugins.setdefault(module, code) != code:
        raise SpecError(f"The plugin {module} has changed since this process imported it. Restart Python.")
    return code


@contextmanager
def _importing(what: str, folder: str) -> Iterator[None]:
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, folder)
    try:
        importlib.invalidate_caches()
        yield
    except Exception as error:
        raise SpecError(f"Cannot load {what}: {type(error).__name__}: {error}{place_of(error)}") from error
    finally:
        sys.dont_write_bytecode = writes_no_bytecode
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # for what the step imports when it runs


def _forget_if_changed(module: str, sources: dict[str, tuple[Path, bytes]]) -> None:
    previous = _imported.get(module)
    moved = any(getattr(sys.modules.get(name), "__file__", path) != str(path) for name, (path, _) in sources.items())
    if moved or previous not in (None, sources):
        for name in {name.partition(".")[0] for name in sources} | {*sources, *(previous or ())}:
            sys.modules.pop(name, None)
    _imported[module] = sources


def digest_code(target: Any, folder: str) -> str:
    """Covers the step's module and all that it imports, apart from installed packages."""
    module = getattr(target.func if isinstance(target, partial) else target, "__module__", None) or "__main__"
    return digest(_digest_sources(module, folder) + describe(target))


def _digest_sources(module: str, folder: str) -> str:
    own_paths = [folder, *(path for path in sys.path if not is_installed(path))]
    sources = {} if module == "__main__" else _own_sources(module, own_paths)
    return repr({name: digest(code) for name, (_, code) in sorted(sources.items())})


def is_installed(path: str) -> bool:
    folders = (Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64", "Lib"))
    return "site-packages" in Path(path).parts or any(map(Path(path).is_relative_to, folders))


def _own_sources(module: str, paths: list[str]) -> dict[str, tuple[Path, bytes]]:
    """Follows import statements without running them, so those inside functions count too."""
    sources, waiting = {}, [module]
    while waiting:
        parts, search = waiting.pop().split("."), paths
        for depth, part in enumerate(parts, 1):
            name, spec = ".".join(parts[:depth]), PathFinder.find_spec(part, search)
            if spec is None:
                break
            search = list(spec.submodule_search_locations or [])
            if name not in sources and spec.origin and spec.origin.endswith(".py"):
                sources[name] = Path(spec.origin), Path(spec.origin).read_bytes()
                waiting += imports(ast.parse(sources[name][1]), name if search else name.rpartition(".")[0])
    return sources


def imports(code: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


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
