"""Where the files that come with a model lie."""

import posixpath
from pathlib import Path
from typing import Any

from .configs import read_config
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
