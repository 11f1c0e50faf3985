"""Which of the user's own modules a worker needs: those that the chain refers to, and all that they import."""

import ast
import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ...steps.python.user_code import imports, is_installed

NEVER_SENT = ("batchinfer", "__main__", "__mp_main__")


def needed_modules(roots: set[str], folder: str) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The files of the modules, and the folders of the packages that have no `__init__.py`."""
    paths, namespaces, seen, waiting = {}, {}, set(), list(roots)
    while waiting:
        parts, search = waiting.pop().split("."), [folder, *sys.path]
        for name in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            if name in NEVER_SENT or not (found := _locate(name, search, folder)):
                break
            path, search = found
            if name not in seen and path:
                paths[name] = path
                waiting += _imported_by(name, path, is_package=bool(search))
            elif not path:
                namespaces[name] = search
            seen.add(name)
    return paths, {name: search for name, search in namespaces.items() if any(n.startswith(f"{name}.") for n in paths)}


def modules_named_by(value: Any) -> Iterator[str]:
    """For any one object in a pickle. A function that travels whole may import as it runs."""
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


def _locate(name: str, search: list[str], folder: str) -> tuple[str | None, list[str]] | None:
    """Its source file and the folders of its submodules. None unless it is the user's own."""
    if loaded := getattr(sys.modules.get(name), "__dict__", None):
        path, folders = loaded.get("__file__"), list(loaded.get("__path__") or [])
    elif spec := PathFinder.find_spec(name.rpartition(".")[2], search):
        path, folders = spec.origin, list(spec.submodule_search_locations or [])
    else:
        return None
    if not path:
        return None, folders
    if not path.endswith(".py") or is_installed(path) or not Path(path).is_file():
        return None
    root = Path(path).parents[bool(folders)]
    is_from_pip = "." not in name and root != Path(folder) and any(root.glob("*.dist-info"))  # as with --target
    return None if is_from_pip else (path, folders)


def _imported_by(name: str, path: str, *, is_package: bool) -> Iterator[str]:
    package = name if is_package else name.rpartition(".")[0]
    with suppress(SyntaxError):  # it matters only if the module is run
        code = ast.parse(Path(path).read_bytes())
        yield from imports(code, package)
        for node in ast.walk(code):
            match node:
                case ast.Call(
                    func=ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(str(module)), *_],
                ):
                    with suppress(ImportError):
                        yield resolve_name(module, package)
    # What it has imported by a name that it computed. A package holds its submodules, whoever imported them.
    for key, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
        if not key.startswith("__") and f"{name}.{key}" not in sys.modules:
            yield from modules_named_by(value)
