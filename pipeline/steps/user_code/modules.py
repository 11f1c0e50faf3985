"""Follows import statements without running them, so those inside functions count too."""

import ast
import dis
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple


class Module(NamedTuple):
    path: str | None
    """None if it has no source, as with a package that has no `__init__.py`."""
    folders: list[str]
    """Those of its submodules."""
    source: bytes = b""


def on_disk(name: str, search: list[str]) -> Module | None:
    spec = PathFinder.find_spec(name.rpartition(".")[2], search)
    return spec and Module(spec.origin, list(spec.submodule_search_locations or []))


def as_loaded(name: str, search: list[str]) -> Module | None:
    """Where this process has it from, or else would find it."""
    if loaded := getattr(sys.modules.get(name), "__dict__", None):
        return Module(loaded.get("__file__"), list(loaded.get("__path__") or []))
    return on_disk(name, search)


def reached_from(
    roots: Iterable[str],
    paths: list[str],
    locate: Callable[[str, list[str]], Module | None] = on_disk,
    also: Callable[[str, ast.AST, str], Iterable[str]] = lambda name, code, package: (),
) -> dict[str, Module]:
    """The roots, all that they import, and the packages around those. It ends wherever `locate` finds nothing.

    `also` gives what a module needs beyond its import statements.
    """
    modules, waiting = dict[str, Module](), list(roots)
    while waiting:
        parts, search = waiting.pop().split("."), paths
        for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if name not in modules:
                if not (found := locate(name, search)):
                    break
                path, folders, _ = found
                modules[name] = Module(None, folders)
                if path and path.endswith(".py") and Path(path).is_file():
                    modules[name] = Module(path, folders, Path(path).read_bytes())
                    with suppress(SyntaxError):  # it matters only if the module is run
                        code, package = ast.parse(modules[name].source), name if folders else name.rpartition(".")[0]
                        waiting += [*_imports(code, package), *also(name, code, package)]
            search = modules[name].folders
    return modules


def _imports(code: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)


def modules_named_by(value: Any) -> Iterator[str]:
    """The one that an object comes from, or those that code imports as it runs."""
    if isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, CodeType):
        module = ""
        for each in dis.get_instructions(value):
            if each.opname == "IMPORT_NAME":
                yield (module := each.argval)
            elif each.opname == "IMPORT_FROM":
                yield f"{module}.{each.argval}"
    else:
        yield str(value.__module__ if isinstance(value, type | FunctionType) else type(value).__module__)


def is_installed(path: str) -> bool:
    folders = (Path(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in ("lib", "lib64", "Lib"))
    return "site-packages" in Path(path).parts or any(map(Path(path).is_relative_to, folders))
