"""Models with constant inputs, control flow, dynamic quantization, sequences and operators of the user's own."""

import sys

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from onnxruntime.quantization import quantize_dynamic

from batchinfer.pipeline.errors import SpecError

RNG = np.random.default_rng(0)
SCALED = """g (float[N, 2] x, int64 k, float[N, 2] bias) => (float[N, 2] y) {
    factor = Cast<to = 1>(k)  scaled = Mul(x, factor)  y = Add(scaled, bias) }"""


def alone(path, name, rows, **others):
    session = onnxruntime.InferenceSession(path)
    return np.concatenate([session.run(None, {name: row[None], **others})[0] for row in rows])


def test_a_constant_is_a_scalar_or_fills_a_tensor_for_every_row(bench):
    bench.save(SCALED)
    rows, constants = {"x": [[1.0, 2.0], [3.0, 4.0]]}, {"k": 3, "bias": 0.5}
    assert bench.values(rows, constants=constants) == [[3.5, 6.5], [9.5, 12.5]]
    assert "one row a call" not in bench.explain(rows, constants=constants)
    fingerprints = (bench.bind(rows, constants=constants | {"k": k}).fingerprint["constants"] for k in (3, 4))
    assert len(set(fingerprints)) == 2


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        pytest.param({"k": 1.5, "bias": 0}, "constants.k does not fit", id="fraction"),
        pytest.param({"k": 2**70, "bias": 0}, "constants.k does not fit", id="overflow"),
        pytest.param({"k": "3", "bias": 0}, "constants.k does not fit", id="text"),
        pytest.param({"k": 1, "bias": [[1, 2, 3]]}, "constants.bias does not fit", id="shape"),
        pytest.param({"k": 1, "bias": [[1], [2, 3]]}, "constants.bias does not fit", id="ragged"),
        pytest.param({"kk": 1}, "Did you mean 'k'", id="unknown"),
        pytest.param({"k": 1, "bias": 0, "x": 0}, "every input", id="nothing-left"),
        pytest.param({"bias": 0}, "constants: {k: VALUE}", id="missing"),
    ],
)
def test_a_constant_that_does_not_fit_is_refused(bench, constants, message):
    bench.save(SCALED)
    with pytest.raises(SpecError, match=message):
        bench.bind({"x": [[1.0, 2.0]]}, constants=constants)


@pytest.mark.parametrize("outputs", [{"speech": "output"}, None], ids=["batched", "with-its-state"])
def test_a_recurrent_model_with_control_flow_runs(bench, shared_data, outputs):
    path = str(shared_data / "models" / "onnx" / "silero_vad" / "model.onnx")
    audio = RNG.standard_normal((5, 576), np.float32) / 10
    step = {"path": path, "constants": {"sr": 16000, "state": 0}, "outputs": outputs}
    table = bench.score({"input": audio.tolist()}, step).table
    expected = alone(path, "input", audio, sr=np.array(16000), state=np.zeros((2, 1, 128), np.float32))
    np.testing.assert_allclose(table.columns[0].to_numpy(), expected.ravel(), atol=1e-5)
    assert ("one row a call" in bench.explain({"input": audio.tolist()}, step)) == (outputs is None)


@pytest.mark.parametrize(
    ("body", "is_batched"),
    [
        pytest.param("y = MatMul(x, w)", True, id="rows-first"),
        pytest.param("a = Reshape(x, flat)  b = MatMul(a, w)  y = Reshape(b, back)", False, id="rows-merged"),
    ],
)
def test_a_dynamically_quantized_row_gets_what_it_would_alone(bench, body, is_batched):
    shapes = {"flat": np.int64([-1, 64]), "back": np.int64([-1, 3, 64])}
    text = f"g (float[N, 3, 64] x) => (float[N, 3, 64] y) {{ {body} }}"
    path = bench.save(text, w=RNG.standard_normal((64, 64), np.float32), **shapes)
    quantize_dynamic(path, path, reduce_range=True)
    x = RNG.standard_normal((6, 3, 64), np.float32) * np.float32(10.0 ** np.arange(6))[:, None, None]
    rows = {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(x)}
    found, expected = np.reshape(bench.values(rows), (6, -1)), alone(path, "x", x).reshape(6, -1)
    assert (np.linalg.norm(found - expected, axis=1) < 1e-5 * np.linalg.norm(expected, axis=1)).all()
    assert ("one row a call" not in bench.explain(rows)) == is_batched


def test_a_sequence_of_tensors_gives_a_column_for_each(bench):
    bench.save("g (float[N, 1] x) => (seq(float[N, 1]) p) { a = Neg(x)  b = Abs(x)  p = SequenceConstruct(a, b) }")
    assert bench.score({"x": [1.0, -2.0]}).table.to_pydict() == {"p_0": [-1, 2], "p_1": [1, 2]}


def test_a_plugin_is_fingerprinted_and_cannot_change_in_one_process(bench, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    bench.save("g (float[N, 1] x) => (float[N, 1] y) { y = Neg(x) }")
    with pytest.raises(SpecError, match="Cannot load the plugin idle_plugin: ModuleNotFoundError"):
        bench.bind({"x": [1.0]}, plugins="idle_plugin")
    (bench.folder / "idle_plugin.py").write_text("VERSION = 1")
    assert "plugin idle_plugin" in bench.bind({"x": [1.0]}, plugins="idle_plugin").fingerprint
    (bench.folder / "idle_plugin.py").write_text("VERSION = 2")
    with pytest.raises(SpecError, match="has changed since"):
        bench.bind({"x": [1.0]}, plugins="idle_plugin")
