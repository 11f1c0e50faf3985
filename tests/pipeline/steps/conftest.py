import pickle
from typing import NamedTuple

import onnx
import pyarrow as pa
import pytest

from batchinfer.pipeline.rows.arrays import one_batch
from batchinfer.pipeline.rows.findings import Findings
from batchinfer.pipeline.rows.rows import Rows
from batchinfer.pipeline.steps.chain import Chain
from batchinfer.pipeline.steps.model.proof import Proof
from batchinfer.pipeline.steps.model.step import ModelOptions
from batchinfer.pipeline.steps.python.step import PythonOptions

HEADER = '<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 3]>\n'


class Scored(NamedTuple):
    table: pa.Table
    errors: dict
    findings: Findings


class Opened:
    def __init__(self, prepared):
        self._scorer = prepared.open()
        self.runner = self._scorer._runners[0]

    def score_plainly(self, rows):
        """On the unrewritten graph."""
        return self.score(rows, {0: {"proof": Proof("plain", 0)}})

    def score(self, rows, briefs=None):
        scored = self._scorer.score(Rows.numbered(one_batch(pa.table(rows))), briefs or {})
        return Scored(pa.table(scored.columns), dict(sorted(scored.rejected.items())), scored.findings)


class Bench:
    """Saves models in a folder, and takes rows through a chain as a job would."""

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

    def bind(self, rows, *steps, keep=(), own=None, **model):
        steps = steps or [{"path": str(self.folder / "model.onnx"), **model}]
        options = [(PythonOptions if "python" in step else ModelOptions)(**step) for step in steps]
        return Chain(options, str(self.folder), keep).bind(pa.table(rows).schema, own)

    def open(self, rows, *steps, **options):
        return Opened(self.bind(rows, *steps, **options).prepare())

    def score(self, rows, *steps, **options):
        bound = self.bind(rows, *steps, **options)
        prepared = bound.prepare()
        if not steps:
            prepared = pickle.loads(pickle.dumps(prepared))
        stewards = bound.stewards({})
        scored = Opened(prepared).score(pa.table(rows), briefs := stewards.brief(0))
        stewards.take_back(briefs)
        assert not stewards.report()["notes"]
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
