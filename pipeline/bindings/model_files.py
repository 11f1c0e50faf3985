"""A model's file, and those that come with it."""

import hashlib
import json
import posixpath
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...runtime import Graph, ModelError, load_graph
from ..errors import SpecError
from ..storage import fetch, fetch_if_present


def load_model(uri: str) -> Graph:
    path = fetch(uri)
    names = _external_data(path) if "://" in uri else []
    try:
        if not names:
            return load_graph(path)
        files = {path.name: path} | {name: fetch(posixpath.join(posixpath.dirname(uri), name)) for name in names}
        with tempfile.TemporaryDirectory() as folder:  # the hub's cache is made of links, which ONNX will not follow
            for name, file in files.items():
                shutil.copyfile(file, Path(folder, name))
            graph = load_graph(Path(folder, path.name))
        graph.files = list(files.values())
        return graph
    except ModelError as error:
        raise SpecError(str(error)) from error


def _external_data(path: Path) -> list[str]:
    """The files beside a model that hold its weights. Loading it will report whatever is wrong with it."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensors = onnx.load_model_from_string(path.read_bytes()).graph.initializer
    except DecodeError:
        return []
    names = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return sorted(name for name in names if Path(name).name == name)


def find_beside(name: str, *neighbours: str | None) -> Path | None:
    """Hub repositories keep ONNX files in `onnx/`, and the rest one folder up."""
    for neighbour in filter(None, neighbours):
        folder = posixpath.dirname(neighbour)
        for place in [folder, posixpath.dirname(folder)] if posixpath.basename(folder) == "onnx" else [folder]:
            if path := fetch_if_present(posixpath.join(place, name)):
                return path
    return None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise SpecError(f"Cannot read {path}: {error}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SpecError(f"{path} is not valid JSON: {error}") from error


def read_config(path: Path | None) -> dict[str, Any]:
    config = read_json(path) if path else {}
    if not isinstance(config, dict):
        raise SpecError(f"{path} should hold a JSON object.")
    return config


def digest_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest("".join(digests))


def digest(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:32]
