"""Every tuned kernel, on badly scaled numbers, against float64.

Each element may be off by a fixed multiple of what rounding the inputs and weights would do to that element. So a large
number may cost precision only in the results that depend on it.
"""

import numpy as np
import pytest

from batchinfer.runtime import GraphBuilder, Quantization, Target, load_graph
from batchinfer.runtime.backends import backends
from batchinfer.runtime.backends.cpu import kernels
from batchinfer.runtime.backends.cpu.kernels.tuned import TunedKernel
from batchinfer.runtime.backends.reference import Reference
from batchinfer.runtime.execute import kernel
from batchinfer.runtime.operators.networks.attention import Heads

from ...forests import one_node, random_forest
from ...harness import guarded_engine, targets

backends()

ROUNDING, MOST_ROUNDINGS = 2.0**-24, 500
FLUSHED = 1e-30
TUNED = {
    each.__name__: each
    for _, each in kernel._registered
    if issubclass(each, TunedKernel) and each.__module__.startswith(kernels.__name__)
}


def powers_of_ten(rng, shape, axis, most):
    return 10 ** rng.uniform(-most, most, [size if at == axis else 1 for at, size in enumerate(shape)])


def with_first(x, axis, value):
    return np.where(np.indices(x.shape)[axis] == 0, value, x)


SCALINGS = {
    "as it is": lambda rng, x, axis: x,
    "tiny": lambda rng, x, axis: x * 1e-12,
    "huge": lambda rng, x, axis: x * 1e12,
    "a Unix time": lambda rng, x, axis: with_first(x, axis, 1.7e9 + x * 1e5),
    "features in any unit": lambda rng, x, axis: x * powers_of_ten(rng, x.shape, axis, 6),
    "rows of any size": lambda rng, x, axis: x * powers_of_ten(rng, x.shape, 0, 8),
    "a last axis of any size": lambda rng, x, axis: x * powers_of_ten(rng, x.shape, x.ndim - 1, 4),
    "a large mean": lambda rng, x, axis: x + 1e4,
    "no-data markers": lambda rng, x, axis: np.where(rng.random(x.shape) < 0.002, -9999, x),
    "rare spikes": lambda rng, x, axis: np.where(rng.random(x.shape) < 0.002, 1e15, x),
    "rare NaN": lambda rng, x, axis: np.where(rng.random(x.shape) < 0.001, np.nan, x),
}


class Case(GraphBuilder):
    """A graph whose inputs are scaled in each way in turn. `axis` is that of their features."""

    def __init__(self):
        super().__init__()
        self.rng, self.axes = np.random.default_rng(0), {}

    def x(self, *shape, axis=-1):
        self.axes[name := f"x{len(self.axes)}"] = axis % len(shape)
        return self.input(name, np.float32, shape)

    def weight(self, *shape, features=0, units=-1):
        """Its units are of any size, and every other one ignores the first feature."""
        at = np.indices(shape)
        scaled = self.rng.standard_normal(shape) * powers_of_ten(self.rng, shape, units % len(shape), 3)
        return np.float32(np.where((at[features] == 0) & (at[units] % 2 == 1), 0, scaled))

    def vector(self, width, most=3):
        return np.float32(self.rng.standard_normal(width) * powers_of_ten(self.rng, [width], 0, most))

    def convolved(self, channels, size, group=1):
        weight = self.weight(32, channels // group, size, size, features=1, units=0)
        return self.op("Conv", self.x(2, channels, 13, 14, axis=1), weight, pads=[1] * 4, group=group)

    def normalized(self, most=3):
        return self.op("LayerNormalization", self.x(20, 130), self.vector(130, most), self.vector(130, most))

    def batch_normalized(self):
        scale, bias, mean, variance = (self.vector(32) for _ in range(4))
        return self.op("BatchNormalization", self.convolved(8, 3), scale, bias, mean, np.abs(variance))

    def attended(self):
        q, k, v = (self.x(2, 19, 16) for _ in "qkv")
        small = self.op("Tanh", q), self.op("Tanh", k)  # or a near tie between huge scores would decide the result
        return self.op("FusedAttention", *small, v, None, None, heads=Heads(2, 8, 8, 0.5))

    def forest(self, leaves):
        trees = random_forest(self.rng, [leaves] * 3, modes=["LEQ"])
        trees["target_weights"] = self.vector(len(trees["target_weights"]), 6).tolist()
        self.graph = load_graph(one_node("TreeEnsembleRegressor", {"x0": np.zeros((1, 5), "f4")}, n_targets=1, **trees))
        self.graph.inputs[0].shape, self.axes = (200, 5), {"x0": 1}
        return self.graph.outputs.pop()


def unary(op, **attributes):
    return lambda c: c.op(op, c.x(20, 37), **attributes)


CASES = {
    "PackedDense": {
        "product": lambda c: c.op("MatMul", c.x(20, 130), c.weight(130, 70)),
        "scaler": lambda c: c.op(
            "MatMul", c.op("Scaler", c.x(20, 130), offset=c.vector(130), scale=c.vector(130)), c.weight(130, 70)
        ),
        "normalized": lambda c: c.op("MatMul", c.normalized(0), c.weight(130, 70)),
        "uneven-gains": lambda c: c.op("MatMul", c.normalized(), c.weight(130, 70)),
        "two-layers": lambda c: c.op(
            "MatMul", c.op("Relu", c.op("MatMul", c.normalized(0), c.weight(130, 100))), c.weight(100, 70)
        ),
        "pointwise-conv": lambda c: c.op("Conv", c.x(2, 96, 5, 5, axis=1), c.weight(64, 96, 1, 1, features=1, units=0)),
    },
    "BatchedMatMul": {"": lambda c: c.op("MatMul", c.x(2, 9, 100), c.x(2, 100, 70, axis=1))},
    "DirectConv": {"deep": lambda c: c.convolved(64, 2), "batch-normalized": Case.batch_normalized},
    "WinogradConv": {"": lambda c: c.convolved(19, 3)},
    "DepthwiseConv": {
        "": lambda c: c.op("Conv", c.x(2, 20, 9, 9, axis=1), c.vector(180).reshape(20, 1, 3, 3), group=20)
    },
    "SlidingPool": {
        op: lambda c, op=op: c.op(op, c.x(2, 20, 9, 9, axis=1), kernel_shape=[3, 3])
        for op in ("MaxPool", "AveragePool")
    },
    "PixelMean": {"": lambda c: c.op("ReduceMean", c.x(2, 70, 20), [1])},
    "PixelResize": {"": lambda c: c.op("Resize", c.x(2, 9, 9, 20), None, np.float32([1, 2, 1.5, 1]), mode="linear")},
    "UnfoldBlocks": {"": lambda c: c.op("Unfold", c.x(2, 5, 5, 76), strides=(2, 2), trimmed=(1, 0, 0, 1))},
    "TiledAttention": {"": Case.attended},
    "RowSoftmax": {"": unary("Softmax")},
    "RowLayerNormalization": {"": Case.normalized},
    "FusedElementwise": {op: unary(op) for op in ("Elu", "Erf", "Exp", "Log", "Sigmoid", "Softplus", "Swish", "Tanh")},
    "SwapAxes": {"": lambda c: c.op("Transpose", c.x(2, 20, 37), perm=[0, 2, 1])},
    "BlockedJoin": {"": lambda c: c.op("Concat", c.x(20, 3), c.x(20, 37), axis=1)},
    "NarrowArgMax": {"": lambda c: c.op("ArgMax", c.x(200, 9), axis=1)},
    "SweptRange": {"": lambda c: c.ops("DynamicRange", c.x(3, 5, 37), per_row=True)[0]},
    "BitmaskForest": {"": lambda c: c.forest(16)},
    "WalkedForest": {"": lambda c: c.forest(1500)},
}
TESTED_APART = {"QuantizedLookup", "WalkedShap", "PagedAttention", "StreamedAttention", "RowRootMeanSquare"}


def in_float64(graph, inputs, jitter=None):
    """With a generator for `jitter`, every number that a node reads is off by about one rounding."""

    def wide(array):
        if array is None or array.dtype.kind != "f":
            return array
        return np.float64(array) * (1 + ROUNDING * jitter.standard_normal(array.shape) if jitter else 1)

    known = {value: inputs[value.name] for value in graph.inputs}
    for node in graph.nodes:
        operands = [known.get(x, x.constant) for x in node.inputs]
        operands = [wide(operands[0]), *(operands[1:] if node.op == "Resize" else map(wide, operands[1:]))]
        if node.op == "BatchNormalization":
            x, scale, bias, mean, variance = operands[0], *(each[:, None, None] for each in operands[1:])
            known[node.output] = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
        else:
            known |= zip(node.outputs, Reference(node, Target.host()).compute(operands), strict=False)
    return np.float64(known[graph.outputs[0]])


def test_no_tuned_kernel_is_left_out():
    assert CASES.keys() | TESTED_APART == TUNED.keys()


@targets
@pytest.mark.parametrize(("name", "variant"), [(name, variant) for name in CASES for variant in CASES[name]])
@np.errstate(all="ignore")
def test_an_error_is_no_larger_than_rounding_explains(target, name, variant):
    case = Case()
    graph = case.output("result", CASES[name][variant](case))
    engine, rng = guarded_engine(graph, target, TUNED[name]), case.rng
    for scaling, scaled in SCALINGS.items():
        inputs = {
            x.name: np.float32(scaled(rng, rng.standard_normal(x.shape), case.axes[x.name])) for x in graph.inputs
        }
        found, exact = engine.run(inputs)["result"], in_float64(graph, inputs)
        spread = np.max([np.abs(in_float64(graph, inputs, rng) - exact) for _ in range(5)], axis=0)
        is_close = np.abs(found - exact) <= MOST_ROUNDINGS * (spread + ROUNDING * np.abs(exact)) + FLUSHED
        is_right = is_close | (found == np.float32(exact)) | (np.isnan(found) & np.isnan(exact))
        assert is_right.all(), f"{scaling}: {found[~is_right][:5]} should be {exact[~is_right][:5]}"


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1e20])
def test_a_lookup_of_bytes_at_any_scale(scale):
    build, q = GraphBuilder(), np.arange(-128, 128, dtype=np.int8)
    relu = build.op("Relu", build.input("q", np.int8, [256], Quantization(scale)), quantization=Quantization(3 * scale))
    engine = guarded_engine(build.output("y", relu), None, TUNED["QuantizedLookup"])
    np.testing.assert_array_equal(engine.run({"q": q})["y"], np.rint(np.maximum(q, 0) / 3))
