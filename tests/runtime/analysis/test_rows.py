import numpy as np
import pytest

from batchinfer.runtime import load_graph, mixes_rows

from ..harness import floats, model_from


def verdict(body, rows="n"):
    constants = {"zero": [0], "one": [1], "flat": [-1, 2], "back": [-1, 4], "first": 0, "last": [-1], "far": [-(2**62)]}
    text = f"g (float[{rows}, 4] x) => (float[m, k] y) {{ {body} }}"
    return mixes_rows(load_graph(model_from(text, w=floats(4, 4), pads=np.int64([1, 0, -1, 0]), **constants)))


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, w) y = Softmax(h)",
        "m = ReduceMean(x, one) y = Sub(x, m)",
        "h = Reshape(x, flat) s = Softmax(h) y = Reshape(s, back)",
        "t = Transpose(x) h = MatMul(w, t) y = Transpose(h)",
        "y = Atan(x)",
        "s = Shape(x) c = ConstantOfShape(s) y = Add(x, c)",
    ],
)
@pytest.mark.parametrize("rows", ["n", 6])
def test_independent_rows(body, rows):
    assert verdict(body, rows) is None


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean(x, zero) y = Sub(x, m)",
        "m = ReduceMax(x) y = Div(x, m)",
        "y = Softmax<axis = 0>(x)",
        "y = CumSum(x, first)",
        "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
        "t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)",
        "t = Transpose(x) s = Softmax(t) y = Transpose(s)",
        "y = Slice(x, last, far, zero, last)",
        "y = Pad(x, pads)",
        "y = Concat<axis = 0>(x, x)",
        "r = Gather(x, first) y = Add(x, r)",
        "r = RandomUniformLike(x) y = Add(x, r)",
    ],
)
@pytest.mark.parametrize("rows", ["n", 6])
def test_mixed_rows(body, rows):
    assert verdict(body, rows)


def test_the_size_of_the_batch_as_data():
    assert verdict("s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)")


def test_the_reason_names_the_node():
    assert "'centre' (ReduceMean)" in verdict("[centre] m = ReduceMean(x, zero) y = Sub(x, m)")
