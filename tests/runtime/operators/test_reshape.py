import numpy as np
import pytest

from batchinfer.runtime import Engine, GraphBuilder, RunError

from ..harness import floats


def reshaper(rank, dtype=np.int64, **attributes):
    build = GraphBuilder()
    x, shape = build.input("x", np.float32, "abc"[:rank]), build.input("shape", dtype, ["rank"])
    return Engine.load(build.output("y", build.op("Reshape", x, shape, **attributes)), delegate=False)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_shape_is_read_in_each_run_and_never_changed(dtype):
    engine, x = reshaper(3, dtype), floats(2, 3, 4)
    for asked, expected in [([0, -1], (2, 12)), ([-1, 0], (8, 3)), ([4, 6], (4, 6)), ([0, 0, 0], (2, 3, 4))]:
        shape = np.array(asked, dtype)
        np.testing.assert_array_equal(engine.run({"x": x, "shape": shape})["y"], x.reshape(expected), strict=True)
        assert shape.tolist() == asked


@pytest.mark.parametrize(
    ("old", "asked", "message"),
    [
        pytest.param((2, 3), [2, 3, 0], "0 past the input's rank of 2", id="zero-past-rank"),
        pytest.param((2, 3), [-1, -1], "more than one -1", id="two-inferred"),
        pytest.param((2, 3), [-2, 3], "negative size other than -1", id="negative"),
        pytest.param((0, 3), [0, -1], "multiply to 0", id="inferred-beside-zero"),
        pytest.param((2, 3), [4, -1], "6 elements do not divide by 4", id="inexact"),
        pytest.param((2, 3), [2, 4], "has 8 elements, but the input has 6", id="other-count"),
    ],
)
def test_an_invalid_shape_says_why(old, asked, message):
    with pytest.raises(RunError, match=message):
        reshaper(2).run({"x": floats(*old), "shape": np.int64(asked)})


def test_allowzero_makes_zero_a_size():
    assert reshaper(2, allowzero=1).run({"x": floats(3, 0), "shape": np.int64([0, 5, 0])})["y"].shape == (0, 5, 0)


def test_the_data_is_aliased_and_outlives_its_first_name():
    build = GraphBuilder()
    x = build.input("x", np.float32, ["n", 6])
    flat = build.op("Reshape", build.op("Softmax", x), [-1])
    other = build.op("Reshape", build.op("Softmax", build.op("Neg", x)), [-1])
    engine, aliased = Engine.load(build.output("y", build.op("Sub", flat, other))), []
    engine.after_node = lambda name, inputs, outputs: aliased.append(np.shares_memory(inputs[0], outputs[0]))
    y = engine.run({"x": np.float32([[9, 0, 0, 0, 0, 0]])})["y"]
    assert sum(aliased) == 2 and y[0] > 0.99
