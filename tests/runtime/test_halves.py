import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from batchinfer.runtime import Engine, load_graph, prepare

from .encoders import batch, encoder
from .helpers import assert_close, floats, guarded_engine, model_from, run_onnxruntime, targets
from .test_images import NETWORKS, network

DENSE = model_from(
    """g (float16[n, 130] x) => (float16[n, 67] y) {
        h = MatMul(x, w1)  a = Tanh(h)  p = MatMul(a, w2)  r = MatMul(a, w2)  y = Add(p, r)
    }""",
    w1=floats(130, 200, scale=0.1).astype(np.float16),
    w2=floats(200, 67, scale=0.1).astype(np.float16),
)


@targets
def test_the_caller_gets_float16_computed_in_float32(target):
    inputs = {"x": floats(50, 130).astype(np.float16)}
    assert_close(guarded_engine(DENSE, target).run(inputs), run_onnxruntime(DENSE, inputs), 2e-3)


def test_weights_and_activations_stay_float16():
    model = prepare(load_graph(DENSE))
    if "f16c" not in model.target.features:
        pytest.skip("this CPU cannot convert float16 in registers")
    hidden = next(step for step in model.steps if "Tanh" in step.detail)
    assert model.types[hidden.outputs[0]].dtype == np.float16
    assert model.weight_bytes < 2.6 * (130 * 200 + 2 * 200 * 67)


@targets
def test_converted_networks_match_their_originals(target):
    cases = [(encoder(head="mean"), batch(20, 5)), (network(NETWORKS["residual"][0]), {"x": floats(2, 3, 9, 9)})]
    for model, inputs in cases:
        expected = run_onnxruntime(model, inputs)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        halved = convert_float_to_float16(model, keep_io_types=True)
        assert_close(guarded_engine(halved, target).run(inputs), expected, 1e-2)


def test_a_cast_that_only_rounds_still_does():
    text = "g (float[n] x) => (float[n] y) { h = Cast<to = 10>(x)  y = Cast<to = 1>(h) }"
    y = Engine.load(model_from(text)).run({"x": floats(9)})["y"]
    np.testing.assert_array_equal(y, floats(9).astype(np.float16))
