"""What is kept of a model between jobs: its graph, its prepared forms, and whether those have been proven."""

import json
import os
import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .... import runtime
from ....runtime import Graph, ModelError, Target
from ....runtime.ir.pickling import FlatGraph
from ....runtime.operators.plugins import is_extended
from ...errors import SpecError
from ...storage import digest, digest_files, fetch, fetch_if_present, is_cached
from ...storage.cache import once, recall, remember
from ..user_code import importable
from .locating import locate

T = TypeVar("T")


def load_model(uri: str) -> tuple[str, Graph]:
    """With the file that stands for it. The modules that a pickle needs may be in the current folder."""
    uri = locate([uri], uri, {})[uri]
    with importable(str(Path.cwd())):
        return uri, CachedModel(uri).graph


def _load(uri: str, path: Path) -> Graph:
    def fetch_beside(name: str) -> Path | None:
        return fetch_if_present(posixpath.join(posixpath.dirname(uri), name))

    try:  # a cache has no plain files beside the model
        return runtime.load_graph(
            path, name=uri, fetch=fetch_beside if "://" in uri or is_cached(path) else None, keep=_kept
        )
    except ModelError as error:
        raise SpecError(str(error)) from error


def _kept(files: list[Path], key: str, make: Callable[[], Graph]) -> Graph:
    started, key = time.time(), f"{digest_files(files)} {key}"
    if not (graph := recall(key)):
        graph = make()
        if are_older(files, started) and graph.facts.modules is None:
            remember(key, FlatGraph(graph))
    return graph


def are_older(files: list[Path], started: float) -> bool:
    """A file that changed as it was read might leave one model under the digest of another. The hub's never change."""
    return all(file.stat().st_ctime < started or is_cached(file) for file in files)


class CachedModel:
    """No key could cover a user's code, so nothing is kept or used with a plugin, or of a model that runs its own."""

    def __init__(self, uri: str, for_float32: bool = False) -> None:
        path, self.digest, before = fetch(uri), "", None
        started = time.time()
        with suppress(OSError):  # loading it will say what is wrong
            before, self.digest = path.stat(), digest_files([path])
        self._is_steady, self._has_differed = before is not None, False
        self._found_proven: dict[tuple[str, str], bool] = {}
        if graph := self.recall("graph"):
            graph.files = [path]
        self.graph = graph or _load(uri, path)
        if len(self.graph.files) > 1:
            self.digest = digest_files(self.graph.files)
        if for_float32 and (make := self.graph.facts.for_float32):
            files, self.graph = self.graph.files, make()
            self.graph.files = files
        is_same = before is not None and os.path.samestat(before, path.stat())
        self._is_steady = is_same and are_older(self.graph.files, started) and self.graph.facts.modules is None
        if not graph and len(self.graph.files) == 1:
            self.remember("graph", FlatGraph(self.graph))

    def once(self, key: str, make: Callable[[], T]) -> T:
        """`key` must tell all that has been done to the graph, and all that `make` asks of it."""
        return once(f"{self.digest} {key}", make) if self._is_cached else make()

    def is_proven(self, key: str, target: Target) -> bool:
        """Another job's proof does not end ours half way, when more workers join."""
        is_noted = target in (self.recall(f"proof {key}") or ())
        return self._found_proven.setdefault((key, target.identity), is_noted) and not self._has_differed

    def note_proof(self, key: str, target: Target | None) -> None:
        """None if the engine was found to differ. It is then never taken as proven again."""
        if target is None:
            self._has_differed = True
            self.remember(f"proof {key}", False)
            return
        self._found_proven.pop((key, target.identity), None)
        proven = self.recall(f"proof {key}")
        if proven is not False and target not in (proven or ()):
            self.remember(f"proof {key}", [*(proven or ()), target])

    @property
    def _is_cached(self) -> bool:
        return self._is_steady and not is_extended()

    def recall(self, key: str) -> Any:
        return recall(f"{self.digest} {key}") if self._is_cached else None

    def remember(self, key: str, value: object) -> None:
        if self._is_cached:
            remember(f"{self.digest} {key}", value)


def outline(graph: Graph) -> str:
    """Its operators and names, which a job's keys may change although no result changes."""
    nodes = [(node.op, *(x.name for x in node.inputs + node.outputs)) for node in graph.nodes]
    return digest(json.dumps([nodes, *([x.name for x in ends] for ends in (graph.inputs, graph.outputs))]))
