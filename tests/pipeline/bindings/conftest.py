import pickle

import onnx
import pyarrow as pa
import pytest

from batchinfer.pipeline.steps.chain import Recipe
from batchinfer.pipeline.steps.model.options import ModelOptions
from batchinfer.pipeline.steps.python.options import PythonOptions

HEADER = '<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 3]>\n'


class Bench:
    """Saves models in a folder, and takes rows through a recipe as a job would."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, model, name="model.onnx", **constants):
        """`model` is a ModelProto, or a graph in ONNX's text format."""
        if isinstance(model, str):
            model = onnx.parser.parse_model(HEADER + model)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in constants.items())
        (self.folder / name).parent.mkdir(exist_ok=True)
        onnx.save(model, self.folder / name)
        return str(self.folder / name)

    def bind(self, rows, *steps, keep=(), **model):
        steps = steps or [{"path": str(self.folder / "model.onnx"), **model}]
        options = [(PythonOptions if "python" in step else ModelOptions)(**step) for step in steps]
        return Recipe(options, keep, str(self.folder)).bind(pa.table(rows).schema)

    def open(self, rows, *steps, **options):
        return self.bind(rows, *steps, **options).prepare().open()

    def score(self, rows, *steps, **options):
        bound = self.bind(rows, *steps, **options)
        prepared = bound.prepare()
        if not steps:
            prepared = pickle.loads(pickle.dumps(prepared))
        scored = prepared.open().score(pa.table(rows))
        assert len(scored.table) + len(scored.errors) == len(pa.table(rows))
        assert bound.schema is None or scored.table.schema == bound.schema
        scored.table.validate(full=True)
        return scored

    def values(self, rows, *steps, **options):
        """The last column."""
        return self.score(rows, *steps, **options).table.columns[-1].to_pylist()

    def explain(self, rows, *steps, **options):
        return "\n".join(self.bind(rows, *steps, **options).explain())


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="module")
def module_bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("bench"))
