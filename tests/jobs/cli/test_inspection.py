import re

import numpy as np
import pytest

from batchinfer.jobs import SpecError
from batchinfer.runtime import (
    TUNED,
    Engine,
    Kernel,
    count_operations,
    load_graph,
    make_up_inputs,
    prepare,
    register,
    unregister,
    verify,
)

from ...runtime.encoders import DEPTH, HEADS, batch, encoder
from ...runtime.harness import floats, model_from
from ..conftest import command, save_model

CONVOLUTIONS = model_from(
    """g (float[n, 3, h, w] x) => (float[n, 8] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1]>(b, second)
        d = MaxPool<kernel_shape = [2, 2]>(c)  e = GlobalAveragePool(d)  y = Flatten(e)
    }""",
    first=floats(16, 3, 3, 3),
    second=floats(8, 16, 3, 3),
)


@pytest.fixture
def wrong_relu():
    @register("Relu")
    class AlmostRelu(Kernel):
        @classmethod
        def score(cls, node, target):
            return TUNED + 1

        def run(self, call):
            np.maximum(call.inputs[0], 0, out=call.outputs[0]).flat[-1] += 0.1

    yield
    unregister(AlmostRelu)


def test_inspect_names_the_inputs_and_outputs(folder):
    done = command("inspect", "model.onnx")
    assert done.exit_code == 0 and "x: float32" in done.stdout and "y: float32" in done.stdout


def test_the_profile_has_a_line_for_each_node_and_the_total(folder):
    done = command("inspect", "model.onnx", "--profile", "--verify", "--sizes", "1000")
    assert done.exit_code == 0 and "x: [1000, 2]" in done.stdout and "Verified" in done.stdout
    assert re.search(r"Gop/s  node\n +[\d.]+ 100.0% +[\d.]+  \S+ +Dense .*\n.* total\n", done.stdout)


def test_verify_blames_the_wrong_kernel_and_not_the_nodes_after_it(folder, wrong_relu):
    save_model("model.onnx", "g (float[n, 3] x) => (float[n, 3] y) { a = Neg(x) b = Relu(a) c = Exp(b) y = Relu(c) }")
    done = command("inspect", "model.onnx", "--verify", "--sizes", "5")
    assert done.exit_code == 1 and "node 'b' (Relu, kernel AlmostRelu) is the first" in done.stdout
    assert "1 of 15 values differ; at [4, 2]" in done.stdout


def test_a_plugin_is_imported_from_the_current_folder(folder):
    (folder / "noisy_plugin.py").write_text("print('imported')")
    assert command("inspect", "model.onnx", "--plugin", "noisy_plugin").stdout.startswith("imported")


def test_verify_names_what_it_cannot_check(folder):
    save_model("model.onnx", "g (float[n] x) => (float[n] y) { y = Atan(x) }")
    assert re.search("no reference .*Delegate", command("inspect", "model.onnx", "--verify").stdout)


def test_verify_covers_fused_nodes():
    model = prepare(load_graph(encoder(head="mean")), keep_nodes=True)
    verdict = verify(model, batch(9, 2, 17))
    assert not verdict.culprit and not verdict.unchecked
    assert {"Dense", "FusedAttention"} <= {step.op for step in model.steps if step.name in verdict.compared}


def test_nodes_that_get_one_image_at_a_time_are_verified_and_counted_whole():
    model = prepare(load_graph(CONVOLUTIONS), keep_nodes=True)
    engine, inputs = Engine(model), {"x": floats(3, 3, 32, 32)}
    operations, verdict = count_operations(engine, inputs), verify(model, inputs)
    assert any(series.images for plan in engine._plans.values() for series in plan.series)
    convolutions = [step.name for step in model.steps if step.op == "WindowConv"]
    assert [operations[name] for name in convolutions] == [2 * 3 * 32 * 32 * 9 * size for size in (3 * 16, 16 * 8)]
    assert not verdict.culprit and verdict.compared >= set(convolutions)


def test_attention_is_counted_without_its_padding():
    engine = Engine.load(encoder(head="mean"))
    operations = count_operations(engine, batch(9, 2))
    counted = [operations[step.name] for step in engine.model.steps if step.op == "FusedAttention"]
    assert counted == [4 * HEADS * DEPTH * (9 * 9 + 2 * 2)] * 2


def test_made_up_inputs_share_their_named_sizes():
    text = """g (int64[n, t] mask, string[n, t] words, uint8[n, 3, h, w] pixels, bool flag) => (bool y)
        { y = Not(flag) }"""
    inputs = make_up_inputs(load_graph(model_from(text)).inputs, [2, 5])
    assert [(x.shape, x.dtype) for x in inputs.values()] == [
        ((2, 5), np.int64),
        ((2, 5), object),
        ((2, 3, 5, 5), np.uint8),
        ((), bool),
    ]
    assert inputs["mask"].all()


@pytest.mark.parametrize("sizes", ["0", "8x", "3", "999999999x999999999"])
def test_sizes_that_cannot_work_are_refused(folder, sizes):
    save_model("model.onnx", "g (float[n, m] x) => (float[] y) <int64[2] s = {-1, 2}> { y = Reshape(x, s) }")
    with pytest.raises(SpecError, match="--sizes"):
        command("inspect", "model.onnx", "--profile", "--sizes", sizes)
