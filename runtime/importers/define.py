"""What an importer is, and how one is chosen for a model's files."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..ir import Graph
from ..ir.facts import FOLDERS

Fetch = Callable[[str], Path | None]
"""From the name of a file in the model's folder, to a local copy if there is such a file."""
Keep = Callable[[list[Path], str, Callable[[], Graph]], Graph]
"""Gives a graph that is slow to make of these files, and has this key. It may have it from an earlier time."""


@dataclass
class ModelFiles:
    source: Any
    """A Path, bytes, or a library's own object."""
    name: str
    """For messages."""
    fetch: Fetch | None = None
    keeper: Keep | None = None
    companions: dict[str, Path] = field(default_factory=dict)
    """The other files that the graph is made of."""

    @property
    def paths(self) -> list[Path]:
        return [self.source, *(file for _, file in sorted(self.companions.items()))]

    def keep(self, key: str, make: Callable[[], Graph]) -> Graph:
        return self.keeper(self.paths, key, make) if self.keeper else make()

    def peek(self, name: str) -> Path | None:
        """A file of settings that the format may have. The name is ours, so it may be a link."""
        if self.fetch:
            return self.fetch(name)
        return path if (path := self.source.parent / name).is_file() else None

    def optional(self, name: str) -> Path | None:
        """Likewise, for one that the graph is made of."""
        if path := self.peek(name):
            self.companions[name] = path
        return path

    def read(self, size: int | None = None) -> bytes:
        """The model's own file, or its start. An object has neither, and a folder has an empty start."""
        if isinstance(self.source, Path) and not (size and self.source.is_dir()):
            with self.source.open("rb") as file:
                return file.read(size)
        return bytes(self.source[:size]) if isinstance(self.source, bytes | bytearray | memoryview) else b""

    def beside(self, name: str) -> Path:
        """A file that the model names. A model is not trusted with any outside its folder."""
        name = posixpath.normpath(name)
        if not isinstance(self.source, Path):
            raise ModelError(f"{self.name} keeps its weights in other files, so it must be loaded by its path.")
        if name.split("/")[0] in ("", ".", ".."):
            raise ModelError(f"{self.name} reads {name!r}, which is outside the model's folder.")
        if name not in self.companions:
            if not (path := self.fetch(name) if self.fetch else _plain_file(self.source.parent, name)):
                raise ModelError(f"There is no file {name!r} beside {self.name}.")
            self.companions[name] = path
        return self.companions[name]


def _plain_file(folder: Path, name: str) -> Path:
    path = folder / name
    if path.stat().st_nlink > 1 or not path.is_file() or path.resolve() != folder.resolve() / name:
        raise ModelError(f"{path} must be a plain file: a link could lead outside the model's folder.")
    return path


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise ModelError(f"it needs {module}. Run: pip install 'batchinfer[{extra}]'")


Load = Callable[[ModelFiles], Graph]
IMPORTERS: dict[Load, Callable[[ModelFiles], bool] | None] = {}


def importer(recognizes: Callable[[ModelFiles], bool] | None) -> Callable[[Load], Load]:
    """Define a format by the function that loads it. With None, it gets whatever no other format recognizes."""

    def define(load: Load) -> Load:
        IMPORTERS[load] = recognizes
        return load

    return define


def load_graph(model: Any, *, name: str | None = None, fetch: Fetch | None = None, keep: Keep | None = None) -> Graph:
    """From a path, bytes, a ModelProto or a Graph.

    name: what errors call the model, if not its path.
    fetch: for a model whose other files do not lie beside it as plain files.
    """
    if isinstance(model, Graph):
        return model
    path = Path(model) if isinstance(model, str | os.PathLike) else None
    path = path and next((path / each for each in FOLDERS if (path / each).is_file()), path)
    files = ModelFiles(path or model, name or str(path or "The model"), fetch, keep)
    default = next(load for load, recognizes in IMPORTERS.items() if recognizes is None)
    try:
        load = next((load for load, recognizes in IMPORTERS.items() if recognizes and recognizes(files)), default)
        graph = load(files)
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename or files.name}: {error.strerror or error}") from error
    graph.files = files.paths if path else []
    return graph
