import numpy as np
import pytest
from onnx.numpy_helper import to_array
from onnxruntime.transformers.float16 import convert_float_to_float16

from batchinfer.runtime import Engine, load_graph, prepare

from ..backends.cpu.test_images import NETWORKS, network
from ..encoders import batch, encoder
from ..harness import assert_close, floats, guarded_engine, model_from, run_onnxruntime, targets

DENSE = model_from(
    """g (float16[n, 130] x) => (float16[n, 67] y) {
        h = MatMul(x, w1)  a = Tanh(h)  p = MatMul(a, w2)  r = MatMul(a, w2)  y = Add(p, r)
    }""",
    w1=floats(130, 200, scale=0.1).astype(np.float16),
    w2=floats(200, 67, scale=0.1).astype(np.float16),
)


@targets
def test_the_caller_gets_float16_computed_in_float32(target):
    x, (w1, w2) = floats(50, 130).astype(np.float16), map(to_array, DENSE.graph.initializer)
    expected = 2 * np.tanh(x.astype(np.float32) @ w1) @ w2  # on Arm, ONNX Runtime would sum in float16
    assert_close(guarded_engine(DENSE, target).run({"x": x}), {"y": expected.astype(np.float16)}, 2e-3)


def test_weights_stay_float16():
    model = prepare(load_graph(DENSE))
    if "f16c" not in model.target.features:
        pytest.skip("this CPU cannot convert float16 in registers")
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


@targets
@pytest.mark.parametrize(
    "last",
    [
        pytest.param("y = Identity(s)", id="tuned-kernels"),
        pytest.param("t = Atan(h)  p = MatMul(t, down)  y = Add(s, p)", id="read-by-the-delegate"),
        pytest.param("y = CastLike(s, x)", id="beside-a-node-that-stays-float16"),
        pytest.param(
            "y = If<then_branch = a () => (float16[] r) { r = Abs(s) }, "
            "else_branch = b () => (float16[] r) { r = Neg(s) }>(yes)",
            id="read-by-a-subgraph",
        ),
    ],
)
def test_no_activation_overflows(target, last):
    text = f"""g (float16[n, 48] x) => (float16[n, 9] y) {{
        h = MatMul(x, up)  square = Mul(h, h)  a = MatMul(square, down)  b = MatMul(h, down)  s = Add(a, b)  {last}
    }}"""
    x, up, down = map(np.float16, (floats(5, 48) * 200, floats(48, 40) * 50, np.full((40, 9), 2.0**-24)))
    h = np.float64(x) @ up
    assert np.abs(h).max() > np.finfo(np.float16).max
    y = Engine.load(model_from(text, up=up, down=down, yes=True), target=target).run({"x": x})["y"]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, (h * h + h) @ down, rtol=1e-3)
