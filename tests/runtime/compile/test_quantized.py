import numpy as np
import onnx
import pytest

from batchinfer.runtime import Engine, load_graph, lower_dynamic_quantization, mixes_rows
from batchinfer.runtime.backends.cpu.kernels.vectors.quantized import SweptRange

from ..encoders import batch, encoder
from ..harness import assert_close, floats, guarded_engine, model_from, ops_of, run_onnxruntime, run_reference, targets

BYTES = {np.uint8: "uint8", np.int8: "int8"}


def any_bytes(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def assert_within_a_step(actual, expected):
    steps = np.abs(actual["y"].astype(int) - expected["y"])
    assert actual["y"].dtype == expected["y"].dtype and steps.max() <= 1 and steps.mean() < 0.01
    assert len(np.unique(expected["y"])) > 20


@targets
@pytest.mark.parametrize("weight_type", BYTES)
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (67, 17), (256, 65)])
def test_integer_products_are_exact_and_never_saturate(target, dtype, weight_type, depth, width):
    text = f"g ({BYTES[dtype]}[n, {depth}] x) => (float[] y) {{ p = MatMulInteger(x, w, z, wz)  y = Cast<to = 1>(p) }}"
    x, w = any_bytes(dtype, 50, depth), any_bytes(weight_type, depth, width)
    x[0], w[:, 0], weight_zero = np.iinfo(dtype).max, np.iinfo(weight_type).max, 0 if weight_type == np.int8 else 100
    model = model_from(text, w=w, z=dtype(3), wz=weight_type(weight_zero))
    assert ops_of(model) == ["Dense"]
    expected = (x.astype(int) - 3) @ (w.astype(int) - weight_zero)
    np.testing.assert_array_equal(guarded_engine(model, target).run({"x": x})["y"], expected)


@targets
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (20, 1), (20, 20), (20, 2)])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_convolution_with_a_scale_for_each_channel(target, dtype, channels, groups, form):
    conv = f"<group = {groups}, pads = [1, 0, 1, 2], strides = [1, 2]>"
    body = {
        "QOperator": f"y = QLinearConv{conv}(x, xs, xz, w, ws, wz, ys, yz, b)",
        "QDQ": f"""rx = DequantizeLinear(x, xs, xz)  rw = DequantizeLinear<axis = 0>(w, ws, wz)
            bs = Mul(xs, ws)  rb = DequantizeLinear<axis = 0>(b, bs)  c = Conv{conv}(rx, rw, rb)
            y = QuantizeLinear(c, ys, yz)""",
    }[form]
    weights = {"w": any_bytes(np.int8, 20, channels // groups, 3, 3), "ws": np.abs(floats(20)) / 100 + 0.01}
    weights |= {"xs": np.float32(0.1), "xz": dtype(120 if dtype == np.uint8 else -5), "wz": np.zeros(20, np.int8)}
    weights |= {"ys": np.float32(2), "yz": dtype(60), "b": np.int32(floats(20, scale=3000))}
    model = model_from(f"g ({BYTES[dtype]}[n, {channels}, h, w_] x) => ({BYTES[dtype]}[] y) {{ {body} }}", **weights)
    inputs = {"x": any_bytes(dtype, 2, channels, 9, 11)}
    assert ops_of(model, delegate=False)[-2:] == ["WindowConv", "Transpose"]
    assert_within_a_step(guarded_engine(model, target).run(inputs), run_reference(model, inputs))


def test_a_residual_block_stays_in_bytes_from_product_to_product():
    def requantized(name):
        return f"q{name} = QuantizeLinear({name}, s, z)  d{name} = DequantizeLinear(q{name}, s, z)"

    text = f"""g (float[n, 8, h, w_] x) => (uint8[] y) {{
        {requantized("x")}  rw = DequantizeLinear(w, ws)  p = Pad(dx, pads)  {requantized("p")}  a = Conv(dp, rw)
        r = Relu(a)  {requantized("r")}  b = Conv<pads = [1, 1, 1, 1]>(dr, rw)  {requantized("b")}  t = Add(db, dr)
        y = QuantizeLinear(t, s, z)
    }}"""
    constants = {"s": np.float32(0.03), "z": np.uint8(128), "ws": np.float32(0.001), "pads": [0, 0, 1, 1, 0, 0, 1, 1]}
    model, inputs = model_from(text, w=any_bytes(np.int8, 8, 8, 3, 3), **constants), {"x": floats(2, 8, 9, 9)}
    engine = Engine.load(model, delegate=False)
    convolutions = [step for step in engine.model.steps if step.op == "WindowConv"]
    assert [engine.model.types[step.inputs[0]].dtype for step in convolutions] == [np.uint8, np.uint8]
    assert_within_a_step(engine.run(inputs), run_reference(model, inputs))


DYNAMIC = model_from(
    """g (float[n, 70] x) => (float[n, 20] y) {
        q, s, z = DynamicQuantizeLinear(x)  scales = Mul(s, ws)  p = MatMulInteger(q, w, z, wz)
        f = Cast<to = 1>(p)  y = Mul(f, scales)
    }""",
    w=any_bytes(np.int8, 70, 20) // 2,  # ONNX Runtime, the oracle, saturates on some CPUs with any more
    wz=np.zeros(20, np.int8),
    ws=np.abs(floats(20)),
)
ROWS = floats(4, 70) * np.float32([[0.01], [1000], [0], [1]])


@targets
def test_dynamic_quantization_keeps_onnxs_meaning_for_a_batch(target):
    assert_close(guarded_engine(DYNAMIC, target, SweptRange).run({"x": ROWS}), run_onnxruntime(DYNAMIC, {"x": ROWS}))


@targets
def test_or_gives_each_row_what_it_would_get_alone(target):
    graph = load_graph(DYNAMIC)
    assert mixes_rows(graph) and lower_dynamic_quantization(graph, per_row=True) and mixes_rows(graph) is None
    for row, result in zip(ROWS, guarded_engine(graph, target).run({"x": ROWS})["y"], strict=True):
        assert_close({"y": result[None]}, run_onnxruntime(DYNAMIC, {"x": row[None]}))


@pytest.mark.parametrize("spelling", ["divided", "minus-10000"])
def test_a_quantized_encoder_is_packed_and_each_text_is_scaled_alone(tmp_path, spelling):
    from onnxruntime.quantization import quantize_dynamic

    model = encoder(spelling, "mean", normalized=True)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 24]))
    quantize_dynamic(model, tmp_path / "small.onnx", op_types_to_quantize=["MatMul"])
    graph, inputs = load_graph(tmp_path / "small.onnx"), batch(30, 4, 17)
    alone = Engine.load(graph, delegate=False)
    lower_dynamic_quantization(graph, per_row=True)
    assert "Pack" in ops_of(graph)
    for row, result in enumerate(Engine.load(graph, delegate=False).run(inputs)["y"]):
        text = {name: x[row : row + 1, : inputs["mask"][row].sum()] for name, x in inputs.items()}
        np.testing.assert_array_equal(result, alone.run(text)["y"][0])
