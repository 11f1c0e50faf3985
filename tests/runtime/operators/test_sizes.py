"""Shape rules keep sizes as expressions, and those come out as a run's shapes do."""

import itertools

import numpy as np
import pytest

from batchinfer.runtime import Dim, load_graph
from batchinfer.runtime.ir.dims import evaluate

from ..decoders import decoder
from ..harness import floats, model_from, run_onnxruntime

END = 2**63 - 1


def test_a_decoders_sizes_are_sums():
    graph = load_graph(decoder(1))
    past, new = Dim.named("keys_0[2]"), Dim.named("t")
    assert graph.value("places").shape == (new,)
    assert graph.value("all_keys_0").shape[2] == past + new
    assert graph.value("p_0").shape[2:] == (new, past + new)
    assert graph.value("y").shape[1] == new


def check(body, sizes=range(7), **constants):
    """The one size that `body` leaves open in y, once it has been compared with every run's."""
    model = model_from(
        f"g (float[1, 1, a] x, float[b] z) => (float[] y) {{ b = Shape(z) {body} }}", last=[2], **constants
    )
    shape = load_graph(model).outputs[0].shape
    for a, b in itertools.product(sizes, repeat=2):
        ran = run_onnxruntime(model, {"x": floats(1, 1, a), "z": floats(b)})["y"].shape
        assert tuple(evaluate(size, {"x[2]": a, "z[0]": b}) for size in shape) == ran, (shape, a, b)
    return shape[-1]


@pytest.mark.parametrize("step", [1, 2, -1])
@pytest.mark.parametrize("start", ["zero", "two", "back", "b", "less"])
@pytest.mark.parametrize("stop", ["two", "back", "b", "less", "end"])
def test_a_slice(start, stop, step):
    stop = "zero" if (stop, step) == ("end", -1) else stop  # ONNX Runtime takes that for "to the start"
    body = f"less = Sub(b, two)  y = Slice(x, {start}, {stop}, last, step)"
    check(body, range(1, 6), zero=[0], two=[2], back=[-2], end=[END], step=[step])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
@pytest.mark.parametrize("step", [1, -2])
def test_a_range_up_to_arithmetic_on_sizes(op, step):
    body = f"""a = Shape<start = 2>(x)  n = Neg(a)  m = Add(n, three)  r = {op}(m, b)  s = Squeeze(r)
        at = Range(one, s, step)  y = Cast<to = 1>(at)"""
    check(body, range(1, 7), three=[3], one=1, step=step)


def test_padding_then_cropping_gives_the_size_back():
    body = "pads = Concat<axis = 0>(b, one)  h = Pad(x, pads, , last)  y = Slice(h, b, back, last)"
    assert check(body, range(1, 5), one=[1], back=[-1]) == Dim.named("x[2]")


@pytest.mark.parametrize(
    "body",
    [
        "y = MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [3], strides = [2]>(x)",
        "y = Resize(x, , scales)",
        "first, y = Split<axis = 2, num_outputs = 2>(x)",
    ],
)
def test_a_size_that_rounds(body):
    check(body, range(3, 10), scales=np.float32([1, 1, 1.5]))
