"""A small file must not be able to take the machine's memory while it loads."""

import tracemalloc

import numpy as np
import pytest

from batchinfer.runtime import Engine, ModelError, RunError
from batchinfer.runtime.ir import constants

from ..harness import floats, model_from

NUMBERS = {
    "huge": [100_000, 100_000], "medium": [1000, 1000], "far": np.float32(1e10), "zero": np.float32(0),
    "one": np.float32(1), "small": floats(2, 2), "tall": [100_000, 1], "wide": [1, 100_000], "depth": 100_000,
    "pads": [0, 0, 100_000, 100_000], "pair": np.float32([0, 1]), "indices": np.arange(100_000), "axes": [300_000],
}  # fmt: skip


def with_constant(body):
    text = f"""g (float[n] x) => (float[n] y) {{
        {body}  total = ReduceSum<keepdims = 0>(c)  real = Cast<to = 1>(total)  y = Add(x, real)
    }}"""
    return model_from(text, **NUMBERS)


def chain(first, step, count):
    links = (f"c{at + 1} = {step.replace('@', f'c{at}')}" for at in range(count))
    return f"c0 = {first}  {'  '.join(links)}  c = Identity(c{count})"


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ("c = ConstantOfShape(huge)", "ConstantOfShape"),
        ("c = Expand(one, huge)", "Expand"),
        ("c = Range(zero, far, one)", "Range"),
        ("c = Tile(small, huge)", "Tile"),
        ("c = Pad(small, pads)", "Pad"),
        ("c = OneHot(indices, depth, pair)", "OneHot"),
        ("a = Expand(one, tall)  b = Expand(one, wide)  c = Add(a, b)", "Add"),
        ("a = Expand(one, tall)  b = Expand(one, wide)  c = MatMul(a, b)", "MatMul"),
        (chain("Neg(small)", "Concat<axis = 0>(@, @)", 50), "Concat"),
        (chain("Shape(x)", "Concat<axis = 0>(@, @)", 50), "Concat"),
        (chain("ConstantOfShape(medium)", "Neg(@)", 1000), "Neg"),
    ],
    ids=lambda given: given if given.isalpha() else "",
)
def test_gigabytes_of_constants_are_refused_before_they_are_made(body, op):
    model = with_constant(body)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=rf"node '\w+' \({op}\).* The limit is 1 GiB"):
            Engine.load(model)
        assert tracemalloc.get_traced_memory()[1] < 1.2 * constants.FOLDED_BYTES
    finally:
        tracemalloc.stop()


def test_a_shape_with_too_many_axes():
    with pytest.raises(ModelError, match="at most 64 axes"):
        Engine.load(with_constant("shape = Expand(depth, axes)  c = ConstantOfShape(shape)"))


def test_a_size_that_is_squared_over_and_over():
    engine = Engine.load(with_constant(chain("Shape(x)", "Mul(@, @)", 60)))
    assert engine.run({"x": np.float32([2])})["y"] == 3


def test_constants_that_are_too_many_to_keep_are_computed_in_each_run(monkeypatch):
    monkeypatch.setattr(constants, "FOLDED_BYTES", 10 << 20)
    engine = Engine.load(with_constant(chain("Expand(one, medium)", "Neg(@)", 20)), delegate=False)
    assert engine.model.weight_bytes < 10 << 20
    assert engine.run({"x": np.float32([2])})["y"] == 1_000_002


def test_real_weights_pay_for_what_is_made_of_them(monkeypatch):
    for limit in ("FOLDED_BYTES", "MOST_BYTES"):
        monkeypatch.setattr(constants, limit, 0)
    text = "g (float[n, 64] x) => (float[] y) { w = DequantizeLinear(q, scale, zero)  y = Gemm<transB = 1>(x, w) }"
    model = model_from(text, q=np.ones((64, 64), np.int8), scale=np.float32(0.5), zero=np.int8(-3))
    assert [step.op for step in Engine.load(model).model.steps] == ["Dense"]


@pytest.mark.parametrize("size", [2**25, 2**31], ids=["past-any-memory", "past-any-address"])
@pytest.mark.parametrize("last", ["y = Relu(big)", "y = Softmax(big)", "y = Identity(big)"])
def test_running_out_of_memory_can_be_told_from_other_errors(last, size):
    text = f"""g (float[1] x, float[a, b, 0] like) => (float[] y) {{
        to = Shape<end = 2>(like)  big = Expand(x, to)  {last}
    }}"""
    engine = Engine.load(model_from(text), delegate=False)
    with pytest.raises(RunError, match="Cannot allocate") as caught:
        engine.run({"x": floats(1), "like": np.empty((size, 2**29, 0), np.float32)})
    assert isinstance(caught.value.__cause__, MemoryError)
    assert engine.run({"x": floats(1), "like": floats(2, 3, 0)})["y"].shape == (2, 3)
