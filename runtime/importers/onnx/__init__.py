"""ONNX files. They have no signature."""

from ...ir import Graph
from ..define import ModelFiles, importer


@importer(None)
def load_onnx(files: ModelFiles) -> Graph:
    from .model import import_onnx

    return import_onnx(files)
