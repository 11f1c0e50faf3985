"""Sends the workers those of the user's own modules that the chain refers to, and all that they import."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from typing import Any, Self

from ray.cloudpickle.cloudpickle import Pickler

from ....runtime.execute import Weight
from ...steps.user_code import Module, as_loaded, is_installed, modules_named_by, reached_from

NEVER_SENT = ("batchinfer", "__main__", "__mp_main__")


@dataclass(frozen=True)
class Shipment(MetaPathFinder, SourceLoader):
    """Once installed it comes before a node's own copies, which may be stale."""

    folder: str
    modules: dict[str, Module]

    @classmethod
    def of(cls, value: Any, folder: str) -> Self:
        found = reached_from(_modules_in(value), [folder, *sys.path], partial(_if_users, folder), _imported_by_calls)
        files = [f"{name}." for name, module in found.items() if module.path]
        return cls(folder, {name: it for name, it in found.items() if any(f.startswith(f"{name}.") for f in files)})

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        sys.path.append(self.folder)  # for a module whose name a step computes

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (module := self.modules.get(fullname)):
            return None
        if module.path:
            return spec_from_file_location(fullname, module.path, loader=self)
        spec = ModuleSpec(fullname, None)
        spec.submodule_search_locations = module.folders
        return spec

    def get_filename(self, fullname: str) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.modules[fullname].path or ""

    def get_data(self, path: str) -> bytes:
        source = next((module.source for module in self.modules.values() if module.path == path), None)
        return Path(path).read_bytes() if source is None else source


def _modules_in(value: Any) -> set[str]:
    """Those that unpickling it would import."""
    modules = set()

    class Noting(Pickler):
        def reducer_override(self, obj: Any) -> Any:
            modules.update(modules_named_by(obj))
            return (tuple, ()) if isinstance(obj, Weight) else super().reducer_override(obj)  # which would be copied

    with Path(os.devnull).open("wb") as nowhere:
        Noting(nowhere, protocol=5, buffer_callback=lambda buffer: None).dump(value)
    return modules


def _if_users(folder: str, name: str, search: list[str]) -> Module | None:
    """The module, unless a package manager has installed it."""
    module = None if name in NEVER_SENT else as_loaded(name, search)
    if not (module and module.path):
        return module
    if not module.path.endswith(".py") or is_installed(module.path) or not Path(module.path).is_file():
        return None
    root = Path(module.path).parents[bool(module.folders)]
    is_from_pip = "." not in name and root != Path(folder) and any(root.glob("*.dist-info"))  # as with --target
    return None if is_from_pip else module


def _imported_by_calls(name: str, code: ast.AST, package: str) -> Iterator[str]:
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
