"""A new format is one function."""

import numpy as np
import pytest

from batchinfer.runtime import Engine, GraphBuilder, ModelError, load_graph
from batchinfer.runtime.importers.define import IMPORTERS, importer

from ..harness import floats, model_from, ops_of


@pytest.fixture(autouse=True)
def linear_format():
    @importer(lambda files: files.read(7) == b"LINEAR ")
    def load_linear(files):
        weight, build = np.load(files.beside(files.read()[7:].decode())), GraphBuilder()
        return build.output("y", build.op("MatMul", build.input("x", np.float32, ["n", len(weight)]), weight))

    yield
    del IMPORTERS[load_linear]


def test_a_new_format_is_known_by_its_content(tmp_path):
    (tmp_path / "model").write_text("LINEAR weight.npy")
    np.save(tmp_path / "weight.npy", np.float32([[2], [3]]))
    assert Engine.load(tmp_path / "model").run({"x": np.float32([[1, 10]])})["y"] == 32
    assert load_graph(tmp_path / "model").files == [tmp_path / "model", tmp_path / "weight.npy"]


def test_other_formats_load_as_before():
    model = model_from("g (float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=floats(2, 2))
    assert ops_of(model.SerializeToString()) == ["Dense"]


def test_errors_name_the_file_or_what_the_caller_calls_it(tmp_path):
    (tmp_path / "model").write_text("LINEAR absent.npy")
    with pytest.raises(ModelError, match=r"Cannot read .*absent\.npy"):
        load_graph(tmp_path / "model")
    with pytest.raises(ModelError, match=r"^s3://bucket/m is not a valid ONNX model"):
        load_graph(b"id,x\n", name="s3://bucket/m")
