"""Imports a job's Python steps and plugins, so that neither their folder nor what they register outlasts the job."""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from ....runtime import plugged_in
from ...errors import SpecError
from ...storage.digests import digest
from ..failures import place_of
from .modules import Module, as_loaded, is_installed, on_disk, reached_from

_loading: ContextVar[tuple["UserCode", ExitStack]] = ContextVar("loading")
_changing_path = threading.Lock()
# Python runs a module only once, so what was seen then must serve each later job.
_imported_from: dict[str, dict[str, Module]] = {}
_registering: dict[ModuleType, list[ModuleType]] = {}
_plugin_digests: dict[ModuleType, str] = {}


@dataclass(frozen=True)
class UserCode:
    """What one job has imported."""

    folder: str
    modules: set[int] = field(default_factory=set)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Steps and plugins are imported inside this, and are in force from then on."""
        with plugged_in(self.modules), ExitStack() as stack:
            stack.callback(_loading.reset, _loading.set((self, stack)))
            yield

    def in_force(self) -> AbstractContextManager[None]:
        """Its operators and kernels hold meanwhile, and it can import more from its folder."""
        return self._in_force() if self.modules else nullcontext()

    @contextmanager
    def _in_force(self) -> Iterator[None]:
        with plugged_in(self.modules), _on_path(self.folder):
            yield


def import_step(reference: str, folder: str) -> Any:
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise SpecError(f"Write a Python step as module:name, not {reference!r}.")
    with _importing(f"the Python step {reference}", folder):
        _forget_if_changed(module, folder)
        return reduce(getattr, name.split("."), _import(module, folder))


def import_plugin(module: str, folder: str) -> str:
    """Returns the digest of its code."""
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise SpecError(f"Write a plugin as the name of a module, such as my_kernels, not {module!r}.")
    with _importing(f"the plugin {module}", folder):
        # If the caller imported it, what it registered holds everywhere, and a second import would not replace that.
        if module not in sys.modules or _registering.get(sys.modules[module]):
            _forget_if_changed(module, folder)
        code, loaded = digest(digest_sources([module], folder)), _import(module, folder)
    if _plugin_digests.setdefault(loaded, code) != code:
        raise SpecError(f"The plugin {module} has changed since this process imported it. Restart Python.")
    return code


def digest_sources(modules: Iterable[str], folder: str) -> str:
    """Covers the modules and all that they import, apart from installed packages and the running script."""
    sources = _sources(set(modules) - {"__main__"}, _own_paths(folder))
    return repr({name: digest(each.source) for name, each in sorted(sources.items())})


def _import(module: str, folder: str) -> ModuleType:
    with plugged_in(new := set()):
        loaded = importlib.import_module(module)
    _registering.setdefault(loaded, []).extend(each for each in list(sys.modules.values()) if id(each) in new)
    # It may also import what an earlier job's import has run, and that may be installed.
    packages = {each.__name__.partition(".")[0] for modules in list(_registering.values()) for each in modules}

    def locate(name: str, search: list[str]) -> Module | None:
        return (as_loaded if name.partition(".")[0] in packages else on_disk)(name, search)

    reached = (sys.modules[name] for name in reached_from([module], _own_paths(folder), locate) if name in sys.modules)
    code, stack = _loading.get()
    code.modules.update(map(id, [loaded, *_registering[loaded], *reached]))
    stack.enter_context(_on_path(folder))
    return loaded


@contextmanager
def _importing(what: str, folder: str) -> Iterator[None]:
    try:
        with importable(folder):
            yield
    except Exception as error:
        raise SpecError(f"Cannot load {what}: {type(error).__name__}: {error}{place_of(error)}") from error


@contextmanager
def importable(folder: str) -> Iterator[None]:
    """Its modules come first meanwhile, and leave no bytecode there."""
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with _on_path(folder, first=True):
            importlib.invalidate_caches()
            yield
    finally:
        sys.dont_write_bytecode = writes_no_bytecode


@contextmanager
def _on_path(folder: str, *, first: bool = False) -> Iterator[None]:
    """The caller, or another thread's job, may have it there as well."""
    with _changing_path:
        sys.path.insert(0 if first else len(sys.path), folder)
    try:
        yield
    finally:
        with _changing_path:
            if places := [at for at, each in enumerate(sys.path) if each == folder]:
                del sys.path[places[0 if first else -1]]


def _forget_if_changed(module: str, folder: str) -> None:
    """A notebook may edit it, or move on to another folder."""
    previous, sources = _imported_from.get(module), _sources([module], [folder])
    moved = any(getattr(sys.modules.get(name), "__file__", it.path) != it.path for name, it in sources.items())
    if moved or previous not in (None, sources):
        for name in {name.partition(".")[0] for name in sources} | {*sources, *(previous or ())}:
            sys.modules.pop(name, None)
        for each in sources.values():  # bytecode passes for current if the size and the second are the same
            with suppress(OSError):
                Path(cache_from_source(str(each.path))).unlink()
    _imported_from[module] = sources


def _own_paths(folder: str) -> list[str]:
    return [folder, *(path for path in sys.path if not is_installed(path))]


def _sources(modules: Iterable[str], paths: list[str]) -> dict[str, Module]:
    return {name: each for name, each in reached_from(modules, paths).items() if each.path}


def import_users(modules: Iterable[str], folder: str) -> dict[str, str]:
    """Those of the loaded modules that are not installed, as plugins: each with the digest of its code."""
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules if name != "__main__"}
    return {name: import_plugin(name, folder) for name, file in files.items() if file and not is_installed(file)}
