"""A model's file, and those that come with it."""

import hashlib
import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message

from ...runtime import Graph, ModelError, load_graph
from ...runtime.ir.onnx_messages import messages
from ..errors import SpecError
from .hub import is_cached
from .locations import fetch, fetch_if_present


def load_model(uri: str) -> Graph:
    path = fetch(uri)
    try:
        # ONNX reads weights only from plain files beside the model, which a cache does not have.
        model = _parsed(path) if "://" in uri or is_cached(path) else None
        if model is None:
            return load_graph(path)
        weight_files = _load_external_data(model, uri)
        graph = load_graph(model)
    except ModelError as error:
        raise SpecError(str(error).replace("The model is", f"{uri} is", 1)) from error
    graph.files = [path, *weight_files]
    return graph


def _parsed(path: Path) -> messages.ModelProto | None:
    """None if it is not ONNX. Loading it by its path will report whatever is wrong with it."""
    try:
        model = messages.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        return None
    return model if model.graph.output else None


def _load_external_data(model: messages.ModelProto, uri: str) -> list[Path]:
    files: dict[str, Path] = {}
    for tensor in _tensors(model):
        if tensor.data_location != tensor.EXTERNAL:
            continue
        where = {entry.key: entry.value for entry in tensor.external_data}
        name = posixpath.normpath(where.get("location", ""))
        if name.split("/")[0] in ("", ".", ".."):
            raise SpecError(f"{uri} keeps {tensor.name!r} in {name!r}, which is outside the model's folder.")
        files[name] = files.get(name) or fetch(posixpath.join(posixpath.dirname(uri), name))
        try:
            with files[name].open("rb") as file:
                file.seek(int(where.get("offset", 0)))
                tensor.raw_data = file.read(min(int(where.get("length", -1)), files[name].stat().st_size))
        except (OSError, ValueError) as error:
            raise SpecError(f"Cannot read {tensor.name!r} of {uri} from {name}: {error}") from error
        tensor.data_location = tensor.DEFAULT
        del tensor.external_data[:]
    return [files[name] for name in sorted(files)]


def _tensors(message: Any) -> Iterator[messages.TensorProto]:
    """Wherever they are: among the weights, in attributes, in subgraphs or in functions."""
    if isinstance(message, messages.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from _tensors(each)


def locate_beside(name: str, *neighbours: str | None) -> tuple[str, Path] | None:
    """The file's folder, and its local copy. Repositories keep ONNX files in `onnx/`, and the rest one folder up."""
    for neighbour in filter(None, neighbours):
        folders = [posixpath.dirname(neighbour)]
        while posixpath.basename(folders[-1]) in ("onnx", "0_Transformer"):
            folders.append(posixpath.dirname(folders[-1]))
        for folder in folders:
            if path := fetch_if_present(posixpath.join(folder, name)):
                return folder, path
    return None


def find_beside(name: str, *neighbours: str | None) -> Path | None:
    return found[1] if (found := locate_beside(name, *neighbours)) else None


@contextmanager
def reading(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Blames the file for a key that is missing or a value of the wrong kind."""
    try:
        yield
    except (SpecError, ModelError):
        raise
    except (AttributeError, LookupError, TypeError, ValueError, *errors) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SpecError(f"Cannot use {what}: {reason}.") from error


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
