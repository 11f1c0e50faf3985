import math

import numpy as np
import pytest

from batchinfer.runtime import Engine, GraphBuilder, ModelError, Quantization
from batchinfer.runtime.backends.cpu.kernels.vectors.quantized import QuantizedLookup

from ..harness import floats, model_from, run_guarded, run_onnxruntime, targets


def relu(dtype, slope=0.0, given=None, wanted=None):
    build = GraphBuilder()
    x = build.input("x", dtype, ["a", "b"], given)
    op, attributes = ("LeakyRelu", {"alpha": slope}) if slope else ("Relu", {})
    return build.output("y", build.op(op, x, quantization=wanted, **attributes))


@targets
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("slope", [0.0, 0.25])
def test_only_what_is_below_zero_changes(target, dtype, slope):
    x = np.array([[np.nan, -0.0, 0.0], [3, -4, -np.inf]], dtype)
    expected = np.array([[np.nan, -0.0, 0.0], [3, -1 if slope else 0, -np.inf if slope else 0]], dtype)
    y = run_guarded(relu(dtype, slope), {"x": x}, target)["y"]
    assert (y.shape, y.tobytes()) == (x.shape, expected.tobytes())


def test_float16_is_computed_in_float32_and_narrowed_once():
    x = -np.abs(floats(10, 100)).astype(np.float16)
    y = Engine.load(relu(np.float16, 0.1)).run({"x": x})["y"]
    np.testing.assert_array_equal(y, (x.astype(np.float32) * np.float32(0.1)).astype(np.float16), strict=True)
    assert (y != x * np.float16(0.1)).any()


@pytest.mark.parametrize("delegate", [False, True])
def test_a_type_that_no_kernel_takes_is_named(delegate):
    with pytest.raises(ModelError, match="uint16"):
        Engine.load(model_from("g (uint16[n] x) => (uint16[n] y) { y = Relu(x) }"), delegate=delegate)


def every_value(dtype):
    return np.arange(256).astype(dtype).reshape(16, 16)


@targets
@pytest.mark.parametrize("slope", [0.0, 0.5])
@pytest.mark.parametrize(
    ("dtype", "given", "wanted", "lowest", "highest"),
    [
        pytest.param(np.uint8, (0.25, 100), (0.5, 128), 0, 255, id="uint8-halves"),
        pytest.param(np.uint8, (1.0, 128), (0.125, 31), 0, 255, id="uint8-clamped"),
        pytest.param(np.int8, (0.25, 0), (0.5, 0), -127, 127, id="int8-halves"),
        pytest.param(np.int8, (1.0, 0), (0.125, 0), -127, 127, id="int8-clamped"),
    ],
)
def test_every_quantized_input_rounds_half_away(target, slope, dtype, given, wanted, lowest, highest):
    def expected(q):
        real = (int(q) - given[1]) * given[0]
        steps = (real * slope if real < 0 else real) / wanted[0] + wanted[1]
        return min(max(int(math.copysign(math.floor(abs(steps) + 0.5), steps)), lowest), highest)

    graph = relu(dtype, slope, Quantization(*given, "half_away"), Quantization(*wanted, "half_away"))
    y = run_guarded(graph, {"x": every_value(dtype)}, target, QuantizedLookup)["y"]
    np.testing.assert_array_equal(y, np.vectorize(expected, otypes=[dtype])(every_value(dtype)), strict=True)


@pytest.mark.parametrize(("rounding", "expected"), [("half_away", 129), ("half_even", 128)])
def test_the_rounding_rule_belongs_to_the_tensor(rounding, expected):
    graph = relu(np.uint8, 0.0, Quantization(0.5), Quantization(1.0, 128, rounding))
    assert Engine.load(graph).run({"x": np.uint8([[1]])})["y"].item() == expected


@pytest.mark.parametrize(("dtype", "name"), [(np.uint8, "uint8"), (np.int8, "int8")])
def test_an_imported_model_keeps_onnxs_rule_on_the_same_table(dtype, name):
    model = model_from(
        f"""g ({name}[a, b] x) => ({name}[a, b] y) {{
            real = DequantizeLinear(x, s_in, z_in)  kept = LeakyRelu<alpha = 4.0>(real)
            y = QuantizeLinear(kept, s_out, z_out)
        }}""",
        s_in=np.float32(0.25),
        z_in=dtype(3),
        s_out=np.float32(0.5),
        z_out=dtype(7),
    )
    inputs = {"x": every_value(dtype)}
    np.testing.assert_equal(run_guarded(model, inputs, None, QuantizedLookup), run_onnxruntime(model, inputs))
