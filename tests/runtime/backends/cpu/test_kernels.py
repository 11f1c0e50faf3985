"""Each tuned kernel against its reference, on every target, at sizes around its tiles' edges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from batchinfer.runtime import GraphBuilder, RunError
from batchinfer.runtime.backends.cpu.kernels.products.dense import BatchedMatMul, PackedDense
from batchinfer.runtime.backends.cpu.kernels.vectors.elementwise import FusedElementwise
from batchinfer.runtime.backends.cpu.kernels.vectors.lanewise import LANEWISE
from batchinfer.runtime.backends.cpu.kernels.vectors.normalization import RowLayerNormalization, RowSoftmax
from batchinfer.runtime.operators.define import OPERATORS

from ...harness import assert_close, floats, guarded_engine, model_from, ops_of, run_guarded, run_reference, targets

ROWS = (1, 5, 6, 7, 8, 9, 47, 49, 250)
WIDTHS = (1, 3, 4, 5, 8, 15, 16, 17, 33, 64, 65, 130)
SPECIAL = np.float32([0, -0.0, 1, -1, 1e-40, 1e-20, 88.5, -100, 1e30, -1e30, np.inf, -np.inf, np.nan])


@targets
@pytest.mark.parametrize("width", WIDTHS)
def test_dense_with_bias_residual_and_activation(target, width):
    depth = 140 - width
    model = model_from(
        f"""g (float[n, {depth}] x) => (float[n, {width}] y) {{
            r = Gather<axis = 1>(x, columns)  p = MatMul(x, w)  b = Add(p, bias)  s = Sub(r, b)  y = Relu(s)
        }}""",
        w=floats(depth, width),
        bias=floats(1, width),
        columns=np.arange(width) % depth,
    )
    assert ops_of(model) == ["Gather", "Dense"]
    engine = guarded_engine(model, target, PackedDense)
    for rows in ROWS:
        inputs = {"x": floats(rows, depth)}
        assert_close(engine.run(inputs), run_reference(model, inputs))


@targets
@pytest.mark.parametrize("hidden", [1, 17, 64, 4000])
def test_dense_layers_and_normalizations_as_one_node(target, hidden):
    model = model_from(
        """g (float[a, b, 37] x) => (float[a, b, 37] y) {
            n = LayerNormalization(x, scale)  p = MatMul(n, w1)  h = Gelu(p)  q = MatMul(h, w2)  r = Add(q, x)
            y = LayerNormalization<epsilon = 0.01>(r, scale, bias)
        }""",
        w1=floats(37, hidden, scale=0.1),
        w2=floats(hidden, 37, scale=0.1),
        scale=floats(37),
        bias=floats(37, seed=1),
    )
    assert ops_of(model) == ["Dense"]
    engine, x = guarded_engine(model, target, threads=2), floats(3, 90, 37)
    whole = engine.run({"x": x})
    assert_close(whole, run_reference(model, {"x": x}))
    np.testing.assert_array_equal(engine.run({"x": x[1:2, 7:8]})["y"], whole["y"][1:2, 7:8])


def one_node(op, *ranks, dtype=np.float32, **attributes):
    build = GraphBuilder()
    inputs = [build.input(f"x{at}", dtype, [f"d{at}{i}" for i in range(rank)]) for at, rank in enumerate(ranks)]
    return build.output("y", build.op(op, *inputs, **attributes))


def check(graph, target, kernel, *arrays):
    inputs = {f"x{at}": array for at, array in enumerate(arrays)}
    assert_close(run_guarded(graph, inputs, target, kernel), run_reference(graph, inputs))


@targets
@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(pytest.param((7, 9), (9, width), id=f"width-{width}") for width in WIDTHS),
        pytest.param((250, 3), (3, 20), id="two-blocks"),
        pytest.param((2, 1, 5, 4), (3, 4, 6), id="broadcast"),
        pytest.param((4,), (2, 4, 6), id="vector-left"),
        pytest.param((2, 5, 4), (4,), id="vector-right"),
        pytest.param((4,), (4,), id="two-vectors"),
        pytest.param((3, 0), (0, 5), id="no-depth"),
    ],
)
def test_matmul_of_two_variables(target, a, b):
    check(one_node("MatMul", len(a), len(b)), target, BatchedMatMul, floats(*a), floats(*b))


def test_a_depth_that_does_not_fit_never_reaches_machine_code():
    engine = guarded_engine(
        model_from("g (float[n, d] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=floats(8, 4)), None
    )
    with pytest.raises(RunError, match="cannot be multiplied"):
        engine.run({"x": floats(3, 7)})


BINARY = (
    "Add",
    "Div",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "Less",
    "LessOrEqual",
    "Max",
    "Min",
    "Mul",
    "PRelu",
    "Sub",
    "Sum",
)
OF_ONNX = {op for op in LANEWISE if ("", op) in OPERATORS}
UNARY = sorted(OF_ONNX - {*BINARY, "And", "Cast", "Identity", "Not", "Or", "Where"})


@targets
@pytest.mark.parametrize(
    ("op", "attributes"), [*((op, {}) for op in UNARY), ("Gelu", {"approximate": "tanh"})], ids=str
)
def test_functions_of_one_element(target, op, attributes):
    x = np.concatenate([SPECIAL, np.linspace(-20, 20, 4001, dtype=np.float32), np.float32(10.0 ** np.arange(-30, 30))])
    x = x[x != -np.inf] if op == "Gelu" else x  # the reference's -inf * 0
    y = run_guarded(one_node(op, 1, **attributes), {"x0": x}, target, FusedElementwise)["y"]
    exact = run_reference(one_node(op, 1, dtype=np.float64, **attributes), {"x0": x.astype(np.float64)})["y"]
    with np.errstate(over="ignore"):
        loosest = 2e-7 if op in ("Gelu", "HardSigmoid", "HardSwish") else 1e-30
        np.testing.assert_allclose(y, exact.astype(y.dtype), rtol=1e-6, atol=loosest)


@targets
@pytest.mark.parametrize("op", BINARY)
def test_functions_of_two_elements_are_exact(target, op):
    graph, inputs = one_node(op, 2, 1), {"x0": SPECIAL[:, None], "x1": SPECIAL}
    np.testing.assert_equal(run_guarded(graph, inputs, target, FusedElementwise), run_reference(graph, inputs))


@targets
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int32, np.int64, np.float64])
def test_casts_to_float32(target, dtype):
    check(one_node("Cast", 1, dtype=dtype, to=1), target, FusedElementwise, np.arange(-130, 131).astype(dtype))


@targets
@given(mutually_broadcastable_shapes(num_shapes=3, max_dims=4, min_side=1, max_side=19), st.booleans())
def test_a_chain_broadcasts_as_numpy_does(target, shapes, clipped):
    build = GraphBuilder()
    a, b, c = (build.input(f"x{at}", np.float32, shape) for at, shape in enumerate(shapes.input_shapes))
    test = build.op("Or", build.op("Not", build.op("Less", a, b)), build.op("IsNaN", c))
    y = build.op("Where", test, build.op("Mul", a, np.full((1, 1), 2, np.float32)), build.op("Add", b, c))
    graph = build.output("y", build.op("Clip", y, None, np.float32(1)) if clipped else y)
    check(graph, target, FusedElementwise, *(floats(*shape, seed=at) for at, shape in enumerate(shapes.input_shapes)))


@targets
@pytest.mark.parametrize("scale", [1.0, pytest.param(1e4, id="exp-would-overflow")])
def test_softmax(target, scale):
    for shape in [(0, 16), (130, 2), *((3, width) for width in WIDTHS)]:
        check(one_node("Softmax", 2), target, RowSoftmax, floats(*shape, scale=scale))


@targets
def test_softmax_of_rows_that_are_not_finite(target):
    x = np.float32([[0, -np.inf, 1], [-np.inf] * 3, [0, np.nan, 1], [0, np.inf, 1]])
    check(one_node("Softmax", 2), target, RowSoftmax, x)


@targets
@pytest.mark.parametrize("width", [2, 15, 16, 33])
def test_layer_normalization_with_a_large_mean(target, width):
    text = f"g (float[n, {width}] x0) => (float[n, {width}] y) {{ y = LayerNormalization(x0, scale, bias) }}"
    model = model_from(text, scale=floats(width), bias=floats(width, seed=1))
    check(model, target, RowLayerNormalization, 5 * np.arange(width, dtype=np.float32) + floats(70, width) + 100)
