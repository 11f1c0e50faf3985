"""TFLite files."""

from ...ir import Graph
from ..define import ModelFiles, importer


@importer(lambda files: files.read(8)[4:] == b"TFL3")
def load_tflite(files: ModelFiles) -> Graph:
    from .model import import_tflite

    return import_tflite(files)
