"""Hugging Face checkpoints, known by their config.json."""

from pathlib import Path

from ...ir import Graph
from ..define import ModelFiles, importer


@importer(lambda files: isinstance(files.source, Path) and files.source.name == "config.json")
def load_checkpoint(files: ModelFiles) -> Graph:
    from .model import import_checkpoint

    return import_checkpoint(files)
