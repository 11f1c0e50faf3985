"""Finds the code of a Python step or a plugin, and tells whether it has changed."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ...errors import SpecError
from ...storage.digests import digest
from ..failures import place_of
from .modules import Module, is_installed, reached_from

_imported: dict[str, dict[str, Module]] = {}
"""What each step's module was last imported from, as a notebook may edit it or move on to another folder."""
_plugins: dict[str, str] = {}
"""The digest of each plugin that this process has imported."""


def import_step(reference: str, folder: str) -> Any:
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise SpecError(f"Write a Python step as module:name, not {reference!r}.")
    with _importing(f"the Python step {reference}", folder):
        _forget_if_changed(module, _sources(module, [folder]))
        return reduce(getattr, name.split("."), importlib.import_module(module))


def import_plugin(module: str, folder: str) -> str:
    """Returns the digest of its code. What it registers cannot be taken back, so it is imported only once."""
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise SpecError(f"Write a plugin as the name of a module, such as my_kernels, not {module!r}.")
    with _importing(f"the plugin {module}", folder):
        code = digest(digest_sources(module, folder))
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


def _forget_if_changed(module: str, sources: dict[str, Module]) -> None:
    previous = _imported.get(module)
    moved = any(getattr(sys.modules.get(name), "__file__", it.path) != it.path for name, it in sources.items())
    if moved or previous not in (None, sources):
        for name in {name.partition(".")[0] for name in sources} | {*sources, *(previous or ())}:
            sys.modules.pop(name, None)
    _imported[module] = sources


def digest_sources(module: str, folder: str) -> str:
    """Covers the module and all that it imports, apart from installed packages."""
    own_paths = [folder, *(path for path in sys.path if not is_installed(path))]
    sources = {} if module == "__main__" else _sources(module, own_paths)
    return repr({name: digest(each.source) for name, each in sorted(sources.items())})


def _sources(module: str, paths: list[str]) -> dict[str, Module]:
    return {name: each for name, each in reached_from([module], paths).items() if each.path}
