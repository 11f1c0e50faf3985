"""The Engine's interface."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from batchinfer.runtime import Engine, ModelError, RunError, Target, describe, load_graph, prepare, profile

from .harness import assert_close, floats, model_from, run_onnxruntime

MLP = model_from(
    """g (float[n, 40] x, float[n, 8] extra) => (float[n, 8] y, float[n, 8] logits) {
        product = MatMul(x, w1)  biased = Add(product, b1)  hidden = Relu(biased)
        logits = MatMul(hidden, w2)  shifted = Add(logits, extra)  y = Softmax(shifted)
    }""",
    w1=floats(40, 100),
    b1=floats(100),
    w2=floats(100, 8, scale=0.1),
)
INPUTS = {"x": floats(7, 40), "extra": floats(7, 8)}


@pytest.mark.parametrize("form", ["path", "text path", "bytes", "proto"])
def test_a_model_loads_from(form, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(MLP.SerializeToString())
    source = {"path": path, "text path": str(path), "bytes": path.read_bytes(), "proto": MLP}[form]
    assert_close(Engine.load(source, delegate=False).run(INPUTS), run_onnxruntime(MLP, INPUTS))


def test_bound_inputs_are_borrowed_and_outputs_read_by_index_or_name():
    engine, x, seen = Engine.load(MLP), floats(7, 40), []
    engine.before_node = lambda name, inputs, outputs: seen.append(inputs[0])
    engine.bind(0, x)
    engine.bind("extra", INPUTS["extra"])
    x *= 2
    engine.run()
    assert np.shares_memory(seen[0], x)
    assert_close({"y": engine.output(0), "logits": engine.output("logits")}, run_onnxruntime(MLP, INPUTS | {"x": x}))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        pytest.param({2: floats(7, 8)}, "no input 2.*0 'x', 1 'extra'", id="index"),
        pytest.param({-1: floats(7, 8)}, "no input -1", id="negative-index"),
        pytest.param({"z": floats(7, 8)}, "no input 'z'", id="name"),
        pytest.param({"x": floats(7, 40)}, r"extra: float32\[.*, 8\], which is not bound", id="unbound"),
        pytest.param({"x": np.zeros((7, 40))}, r"x: float32.*got float64\[7, 40\]", id="type"),
        pytest.param({"x": floats(40)}, r"40\], but got float32\[40\]", id="rank"),
        pytest.param({"x": floats(7, 39)}, r"40\], but got float32\[7, 39\]", id="size"),
        pytest.param({"x": floats(7, 40), "extra": floats(6, 8)}, "do not broadcast", id="rows"),
    ],
)
def test_a_wrong_input_says_what_was_expected(inputs, message):
    with pytest.raises(RunError, match=message):
        Engine.load(MLP).run(inputs)


def test_an_input_of_one_run_does_not_stand_in_for_the_next():
    engine = Engine.load(MLP)
    engine.run(INPUTS)
    with pytest.raises(RunError, match="not bound"):
        engine.run({"x": INPUTS["x"]})


def test_integer_inputs_must_agree_on_a_size_that_they_both_name():
    engine = Engine.load(model_from("g (int64[n, t] a, int64[n, t] b) => (int64[n, t] y) { y = Add(a, b) }"))
    with pytest.raises(RunError, match=r"Size t is 3 in input a.* but 1 in input b"):
        engine.run({"a": np.ones((2, 3), np.int64), "b": np.ones((2, 1), np.int64)})


@pytest.mark.parametrize("rows", [1, 15, 16, 33])
@pytest.mark.parametrize("target", Target.available(), ids=str)
def test_strided_inputs_give_the_same_result(rows, target):
    engine, x, extra = Engine.load(MLP, target=target), floats(rows, 40), floats(rows, 16)[:, ::2]
    strided = engine.run({"x": np.asfortranarray(x), "extra": extra})
    np.testing.assert_equal(strided, engine.run({"x": x, "extra": extra.copy()}))


def test_outputs_belong_to_the_caller():
    text = """g (float[n] x) => (float[n] same, float[2] w, float[n] y, float[n] twin) {
        same = Identity(x)  y = Neg(x)  twin = Identity(y)
    }"""
    engine, x = Engine.load(model_from(text, w=floats(2))), floats(5)
    first = engine.run({"x": x})
    part = first.pop("y")[1:]
    arrays = [x, part, *first.values(), *engine.run({"x": 2 * x}).values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])
    np.testing.assert_array_equal(part, -x[1:])


def test_a_kept_tensor_survives_fusion_and_others_are_refused():
    engine = Engine.load(MLP, keep=["biased"])
    assert engine.run(INPUTS).keys() == {"y", "logits"}
    np.testing.assert_allclose(engine.tensor("biased"), INPUTS["x"] @ floats(40, 100) + floats(100), atol=1e-4)
    with pytest.raises(RunError, match=r"keep=\['hidden'\]"):
        engine.tensor("hidden")
    with pytest.raises(RunError, match="no output 2"):
        engine.output(2)
    with pytest.raises(ModelError, match="no tensor 'hiden'"):
        Engine.load(MLP, keep=["hiden"])


def test_a_steady_run_allocates_no_tensor():
    engine = Engine.load(MLP, delegate=False)
    engine.bind(0, floats(20_000, 40))
    engine.bind(1, floats(20_000, 8))
    engine.run()
    tracemalloc.start()
    engine.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_an_engine_cannot_be_duplicated(duplicate):
    with pytest.raises(TypeError, match=r"engine\.model"):
        duplicate(Engine.load(MLP))


def test_a_prepared_model_pickles_its_weights_as_arrow_tensors_that_are_used_in_place():
    buffers = []
    program = pickle.dumps(prepare(load_graph(MLP)), 5, buffer_callback=buffers.append)
    largest = max(buffers, key=lambda buffer: buffer.raw().nbytes)
    assert pa.ipc.read_tensor(pa.BufferReader(largest)).size >= 40 * 100 * 4
    model = pickle.loads(program, buffers=buffers)
    weights = [weight.array for weight in model.steps[0].kernel.code.constants if weight]
    assert any(np.shares_memory(weight, np.frombuffer(largest, np.uint8)) for weight in weights)
    assert_close(Engine(model).run(INPUTS), run_onnxruntime(MLP, INPUTS))


def test_a_prepared_model_runs_without_onnx_or_the_delegate():
    script = """
import pickle, sys
from batchinfer.runtime import Engine
model, inputs = pickle.load(sys.stdin.buffer)
print(Engine(model).run(inputs)["y"].shape, [name for name in ("onnx", "onnxruntime") if name in sys.modules])
"""
    sent = pickle.dumps((prepare(load_graph(MLP)), INPUTS))
    assert subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True).stdout == b"(7, 8) []\n"


def test_threads_change_no_bit():
    inputs = {"x": floats(1000, 40), "extra": floats(1000, 8)}
    np.testing.assert_equal(Engine.load(MLP, threads=3).run(inputs), Engine.load(MLP).run(inputs))


def test_describe_gives_kernels_scores_and_memory():
    text = describe(prepare(load_graph(MLP)))
    assert all(part in text for part in ("x: float32", "PackedDense 400 over Reference 100", "Add Relu", "arena: "))


def test_profile_gives_a_time_for_each_node():
    engine = Engine.load(MLP)
    assert list(profile(engine, INPUTS)) == [step.name for step in engine.model.steps]
    assert engine.before_node is engine.after_node is None
