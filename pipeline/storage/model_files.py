"""The small files of settings that come with a model: where they lie, and reading them with errors that name them."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import SpecError
from .locations import fetch_if_present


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


def config_beside(name: str, *neighbours: str | None) -> dict[str, Any]:
    """Empty if there is none."""
    return read_config(find_beside(name, *neighbours))


@contextmanager
def reading(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Blames the file for a key that is missing or a value of the wrong kind."""
    try:
        yield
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
