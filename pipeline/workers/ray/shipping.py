"""Code on other nodes: the user's own modules are sent there, and everything else must match already."""

import hashlib
import sys
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

# What makes or reads the objects that pass between nodes. Ray checks its own version, and Python's.
MATCHING_PACKAGES = ("batchinfer", "numpy", "pyarrow", "llvmlite", "tokenizers", "pillow")


@dataclass(frozen=True)
class UserCode(MetaPathFinder, SourceLoader):
    """The modules that a job needs and no package manager installed: steps, their helpers, kernels.

    Once installed it comes before a node's own copies, which may be stale.
    """

    folder: str
    paths: dict[str, str]
    sources: dict[str, bytes]
    namespaces: dict[str, list[str]]
    """Folders that are imported as packages, though they have no `__init__.py`."""

    @classmethod
    def of(cls, folder: str, paths: dict[str, str], namespaces: dict[str, list[str]]) -> "UserCode":
        return cls(folder, paths, {path: Path(path).read_bytes() for path in paths.values()}, namespaces)

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        sys.path.append(self.folder)  # for a module whose name a step computes

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self.namespaces:
            spec = ModuleSpec(fullname, None)
            spec.submodule_search_locations = self.namespaces[fullname]
            return spec
        return spec_from_file_location(fullname, self.paths[fullname], loader=self) if fullname in self.paths else None

    def get_filename(self, fullname: str) -> str:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.paths[fullname]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()


def versions() -> dict[str, str]:
    from importlib.metadata import distributions

    found = {name: next((d.version for d in distributions(name=name)), "not installed") for name in MATCHING_PACKAGES}
    root = Path(__file__).parents[3]
    sources = sorted(path for layer in ("pipeline", "runtime") for path in (root / layer).rglob("*.py"))
    return found | {"batchinfer's code": hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]}
