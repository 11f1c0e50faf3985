"""Each trait that an operator states is true of its reference, and a new operator's traits are used."""

from dataclasses import dataclass

import numpy as np
import onnx.defs
import onnx.parser
import pytest

from batchinfer.runtime import Engine, Node, Value, is_discrete, load_graph, reference, trace_features
from batchinfer.runtime.analysis.rows import why_rows_mix
from batchinfer.runtime.operators.define import _WITHOUT_REFERENCE, OPERATORS, Operator, axes_along, like_input
from batchinfer.runtime.operators.networks.fixed_point import Multiplier
from batchinfer.runtime.operators.networks.fused import Formula, Layer, Term
from batchinfer.runtime.operators.networks.windows import Window

from ..harness import floats, ops_of

SHAPE = (3, 4, 5, 7)  # no two alike, so that an axis of a result is known by its size
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul PRelu Pow Sub Sum"
HALF, ONE = Multiplier.of(0.5), np.float32(1)


def arguments(op, since, seed):
    """Inputs and attributes. Most operators take just one tensor."""
    rng = np.random.default_rng(seed)
    x, y, q = floats(*SHAPE, seed=seed, scale=3), floats(*SHAPE, seed=seed + 99), rng.integers(0, 9, SHAPE, np.uint8)
    axis = int(rng.integers(-4, 4))
    on_axis, grid, kernel = {"axis": axis}, [np.float32(0.1), np.uint8(3)], floats(2, 4, 2, 2)
    table = {
        **dict.fromkeys(BINARY.split(), ([x, y], {})),
        **dict.fromkeys(["And", "Or", "Xor"], ([x > 0, y > 0], {})),
        **dict.fromkeys(["ArgMax", "ArgMin", "LogSoftmax", "LpNormalization", "Softmax"], ([x], on_axis)),
        **dict.fromkeys(["AveragePool", "MaxPool"], ([x], {"kernel_shape": [2, 2]})),
        "Cast": ([x], {"to": 11}),
        "Clip": ([x, -ONE, ONE], {}),
        "Concat": ([x, y], on_axis),
        "Conv": ([x, kernel], {}),
        "ConvTranspose": ([x, kernel.swapaxes(0, 1)], {}),
        "Unfold": ([x], {"strides": (1, x.shape[-1]), "trimmed": (1, 0, 0, 1)}),
        "CumSum": ([x, np.array(axis)], {}),
        "Dense": ([x, floats(7, 2)], {"layers": [Layer()]}),
        "DequantizeLinear": ([q, *grid], {}),
        "Elementwise": ([x], {"formula": Formula(("x",), (Term("y", "Tanh", ("x",), {}),)), "dtype": x.dtype}),
        "Expand": ([x[:, :1], np.array([1, 6, 1, 1])], {}),
        "ShiftedSum": ([x.round(), y.round()], {"left": 3, "right": -5, "offset": 1, "shift": 2}),
        "FixedPointAdd": ([x.round(), y.round()], {"left": HALF, "right": HALF, "total": HALF}),
        "FloorMulAdd": ([x, y, y / 1000, y], {}),
        "Gather": ([x, np.array([2, 0])], on_axis),
        "GatherElements": ([x, rng.integers(0, 3, SHAPE)], on_axis),
        "GatherND": ([x, rng.integers(0, 3, (6, 2))], {}),
        "Gemm": ([x[:, :, 0, 0], floats(6, 4)], {"transB": 1}),
        "LayerNormalization": ([x, np.float32([2])], on_axis),
        "MatMul": ([x, floats(7, 2)], {}),
        "NonZero": ([np.maximum(x, 0)], {}),
        "Not": ([x > 0], {}),
        "Pack": ([x, np.array([0, 4, 5, 8])], {"tokens": 8}),
        "Pad": ([x, np.array([0, seed % 2, 1, 0, 0, 1, 0, 0])], {}),
        "QLinearConv": ([q, *grid, np.uint8(kernel > 0), *grid, *grid], {}),
        "QLinearMatMul": ([q, *grid, q[0, 0].T, *grid, *grid], {}),
        "QuantizeLinear": ([x, *grid], {}),
        "Reshape": ([x, np.array([12, 35])], {}),
        "Resize": ([x, *[np.float32([])] * (since > 10), np.float32([1, 1, 2, 2])], {"mode": "linear"}),
        "RootMeanSquare": ([x, floats(7)], {"epsilon": 1e-5}),
        "Slice": ([x, np.array([1]), np.array([3]), np.array([1 + seed % 3])], {}),
        "Split": ([x, np.array([1, SHAPE[axis] - 1])], on_axis),
        "Tile": ([x, np.array([1, 2, 1, 3])], {}),
        "TopK": ([x, np.array([2])], on_axis),
        "Transpose": ([x], {"perm": rng.permutation(4).tolist()}),
        "Unsqueeze": ([x, np.array([1])], {}),
        "Upsample": ([x, np.float32([1, 1, 2, 2])], {}),
        "Where": ([y > 0, x, y], {}),
        "WindowConv": ([x, floats(2, 2, 7, 6)], {"window": Window.of((2, 2), {}), "groups": 1, "layers": [Layer()]}),
        "Scaler": ([x[0, 0]], {"offset": y[0, 0, 0], "scale": y[0, 0, 1]}),
    }
    return table.get(op, ([x, np.array([axis])] if op.startswith("Reduce") else [x], {}))


@dataclass
class Example:
    operator: Operator
    node: Node
    inputs: list

    def run(self, *inputs):
        """On these inputs, and its own for the rest."""
        with np.errstate(all="ignore"):
            return self.operator.run([*inputs, *self.inputs[len(inputs) :]], self.operator.keywords(self.node))

    def at(self, axis, positions):
        """With each input of the first one's shape cut down to these positions."""
        return self.run(*(x.take(positions, axis) if x.shape == self.inputs[0].shape else x for x in self.inputs))


def examples(trait, but=()):
    def example(domain, op, operator, seed):
        inputs, attributes = arguments(op, operator.since, seed)
        inputs, outputs = list(map(np.asarray, inputs)), [Value() for _ in range(operator.outputs or 2)]
        node = Node(op, list(map(Value.of, inputs)), outputs, attributes, op, domain, operator.since)
        return Example(operator, node, inputs)

    stated = [
        pytest.param([example(*key, operator, seed) for seed in range(4)], id=f"{key[1]}-{operator.since}")
        for key, versions in OPERATORS.items()
        for operator in versions
        if getattr(operator, trait) and key[1] not in but
    ]
    return pytest.mark.parametrize("cases", stated)


def assert_same(actual, expected):
    np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=1e-5, atol=1e-5, strict=True)


def assert_alone_at_each_position(case, axis):
    size = case.inputs[0].shape[axis]
    for at in range(size):
        for part, whole in zip(case.at(axis, [at]), case.run(), strict=True):
            (moved,) = np.flatnonzero(np.not_equal(part.shape, whole.shape))
            assert whole.shape[moved] == size
            assert_same(part, whole.take([at], moved))


@examples("elementwise")
def test_elementwise_operators_ignore_position(cases):
    for case in cases:
        order = np.random.default_rng(0).permutation(np.prod(SHAPE))[:50]
        (shuffled,) = case.run(*(np.broadcast_to(x, SHAPE).ravel()[order] for x in case.inputs))
        assert_same(shuffled, case.run()[0].ravel()[order])


@examples("view")
def test_views_keep_the_elements_in_order(cases):
    for case in cases:
        assert_same(case.run()[0].ravel(), case.inputs[0].ravel())


@examples("picks")
def test_operators_that_pick_do_not_look(cases):
    for case in cases:
        x = case.inputs[0]
        for places, y in zip(case.run(np.arange(x.size).reshape(x.shape)), case.run(), strict=True):
            assert_same(y, x.ravel()[places])


@examples("joins")
def test_operators_that_join(cases):
    for case in cases:
        assert_same(case.run()[0], np.concatenate(case.inputs, *axes_along(case.node)))


@examples("axes")
def test_other_axes_are_left_alone(cases):
    for case in cases:
        for axis in set(range(4)) - axes_along(case.node):
            assert_alone_at_each_position(case, axis)


@examples("mixes")
def test_operators_that_mix_cannot_be_run_in_two_parts(cases):
    for case in cases:
        for axis in axes_along(case.node):
            parts = [case.at(axis, positions)[0] for positions in ([0, 1], [1, 2])]
            assert not np.array_equal(np.concatenate(parts, axis), case.at(axis, [0, 1, 1, 2])[0])


@examples("row_wise")
def test_rows_stay_apart(cases):
    for case in cases:
        assert_alone_at_each_position(case, 0)


@examples("commutative")
def test_commutative_operators(cases):
    for case in cases:
        assert_same(case.run(*case.inputs[::-1])[0], case.run()[0])


@examples("casts")
def test_casts_keep_values(cases):
    for case in cases:
        assert_same(case.run()[0], case.inputs[0])


@examples("shrinks")
def test_operators_that_shrink(cases):
    x = np.concatenate([np.geomspace(1e-9, 1e9, 300), -np.geomspace(1e-9, 1e9, 300)])
    assert (np.abs(cases[0].run(x)[0]) <= np.abs(x)).all()


@examples("smooth")
def test_a_polynomial_follows_a_smooth_operator(cases):
    x = np.linspace(-2, 2, 400)
    (y,) = cases[0].run(*[x, x + 5][: len(cases[0].inputs)])
    np.testing.assert_allclose(np.polynomial.Chebyshev.fit(x, y, 30)(x), y, atol=1e-8)


@examples("passes_nan")
def test_nan_keeps_its_place(cases):
    for case in cases:
        x = np.abs(case.inputs[0]) + 1
        x[x > 3] = np.nan
        assert_same(np.isnan(case.run(x)[0]), np.isnan(x))


@examples("reads_shape")
def test_operators_that_read_only_a_shape(cases):
    assert_same(cases[0].run()[0], cases[1].run()[0])


@examples("shaped_by_data")
def test_shapes_that_depend_on_values(cases):
    assert len({case.run()[0].shape for case in cases}) > 1


@examples("operations", but=["FusedAttention"])
def test_a_product_of_ones_counts_its_own_terms(cases):
    case, *_ = cases
    (y,) = case.run(*map(np.ones_like, case.inputs))
    assert case.operator.count_operations(Value.of(y), case.node.inputs, case.node.attributes) == 2 * y.sum()


def test_traits_without_a_reference_are_of_real_operators():
    assert all(onnx.defs.has(op) and (domain, op) not in OPERATORS for domain, op in _WITHOUT_REFERENCE)


def softsign(x):
    return x / (1 + np.abs(x))


@pytest.fixture
def toy():
    """Defines the operator `mine.Toy`, and gives a model that uses it."""

    def make(inputs, body, compute=softsign, rule=like_input, **traits):
        reference("Toy", rule, domain="mine", **traits)(compute)
        head = '<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3, "mine": 1]>'
        return onnx.parser.parse_model(f"{head} g ({inputs}) => (float[] y) <int64 first = {{0}}> {{ {body} }}")

    yield make
    del OPERATORS["mine", "Toy"]


def verdict(model):
    return why_rows_mix(load_graph(model), lambda _: "tried")


stated_or_not = pytest.mark.parametrize("stated", [True, False])


@stated_or_not
def test_a_new_elementwise_operator_keeps_rows_apart_and_lets_transposes_cancel(toy, stated):
    body = "t = Transpose<perm = [0, 2, 1]>(x)  s = mine.Toy(t)  y = Transpose<perm = [0, 2, 1]>(s)"
    model, x = toy("float[n, 4, 5] x", body, elementwise=stated), floats(2, 4, 5)
    assert verdict(model) == (None if stated else "tried")
    assert ops_of(model) == (["Toy"] if stated else ["Transpose", "Toy", "Transpose"])
    assert_same(Engine.load(model).run({"x": x})["y"], softsign(x))


@stated_or_not
def test_a_new_operator_along_the_width_runs_on_the_first_token_alone(toy, stated):
    def centre(x):
        return x - x.mean(axis=-1, keepdims=True)

    traits = {"axes": lambda node: [-1], "mixes": True} if stated else {}
    model = toy("float[n, t, 5] x", "s = mine.Toy(x)  y = Gather<axis = 1>(s, first)", centre, **traits)
    assert ops_of(model)[:2] == (["Gather", "Toy"] if stated else ["Toy", "Gather"])
    assert_same(Engine.load(model).run({"x": floats(2, 4, 5)})["y"], centre(floats(2, 4, 5))[:, 0])


def test_a_new_operator_that_mixes_the_first_axis_is_named(toy):
    model = toy("float[n, 4] x", "y = mine.Toy(x)", lambda x: x - x.mean(axis=0), axes=lambda node: [0], mixes=True)
    assert verdict(model) == "node 'y' (Toy) computes over the whole batch"


@stated_or_not
def test_nulls_pass_through_a_new_operator(toy, stated):
    body = "s = mine.Toy(x)  y = ai.onnx.ml.Imputer<imputed_value_floats = [1.0], replaced_value_float = nan>(s)"
    (feature,) = trace_features(load_graph(toy("float[n, 1] x", body, passes_nan=stated)), {"x": 1})["x"]
    assert (feature.missing is not None) == stated


@stated_or_not
def test_a_new_discrete_operator(toy, stated):
    model = toy("float[n] x", "s = mine.Toy(x)  y = Identity(s)", lambda x: np.trunc(x), discrete=stated)
    assert is_discrete(load_graph(model).outputs[0]) == stated


def test_a_misspelled_trait_is_refused():
    with pytest.raises(TypeError, match="element_wise"):
        reference("Toy", domain="mine", element_wise=True)(np.negative)


@pytest.mark.parametrize("op", ["Relu", "Softmax", "Transpose", "Identity", "ReduceMean", "BatchNormalization"])
def test_an_operator_that_shares_only_its_name_with_one_of_onnxs_keeps_its_meaning(op):
    text = f"""<ir_version: 10, opset_import: ["": 20, "mine": 1]>
        g (float[n, 4] x) => (float[] y) {{ a = Neg(x)  b = mine.{op}(a)  y = Neg(b) }}"""
    reference(op, like_input, domain="mine")(softsign)
    try:
        assert_same(Engine.load(onnx.parser.parse_model(text)).run({"x": floats(3, 4)})["y"], softsign(floats(3, 4)))
    finally:
        del OPERATORS["mine", op]
