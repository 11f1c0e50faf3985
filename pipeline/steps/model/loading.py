"""A model's file as a graph."""

import posixpath
from pathlib import Path

from ....runtime import Graph, ModelError, load_graph
from ...errors import SpecError
from ...storage.hub import is_cached
from ...storage.locations import fetch


def load_model(uri: str) -> Graph:
    def fetch_beside(name: str) -> Path:
        return fetch(posixpath.join(posixpath.dirname(uri), name))

    path = fetch(uri)
    try:  # a cache has no plain files beside the model
        return load_graph(path, name=uri, fetch=fetch_beside if "://" in uri or is_cached(path) else None)
    except ModelError as error:
        raise SpecError(str(error)) from error
