"""From a plan's second run on, steps between tensors of the arena skip their checks. Nothing may show it."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchinfer.runtime import TUNED, Engine, Kernel, RunError, register, unregister

from ..harness import assert_close, floats, model_from, run_onnxruntime

NETWORK = model_from(
    """g (float[N, 3, H, W] x) => (float[N, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1)  b = Relu(a)  c = Conv<group = 16, pads = [1, 1, 1, 1]>(b, w2)
        d = MaxPool<kernel_shape = [2, 2]>(c)  e = Conv<pads = [1, 1, 1, 1]>(d, w3)  f = GlobalAveragePool(e)
        g = Flatten(f)  h = Softmax(g)  i = Hardmax(h)  j = Add(h, i)  k = Softmax(j)  y = MatMul(k, w4) }""",
    w1=floats(16, 3, 3, 3),
    w2=floats(16, 1, 3, 3),
    w3=floats(16, 16, 3, 3, scale=0.01),
    w4=floats(16, 5),
)
SHAPES = [(1, 3, 4, 4), (3, 3, 9, 5), (2, 3, 40, 40), (0, 3, 4, 4), (3, 3, 70, 50)]


@pytest.fixture(scope="module")
def model():
    return Engine.load(NETWORK).model


@settings(max_examples=15)
@given(shapes=st.lists(st.sampled_from(SHAPES), min_size=6, max_size=12), threads=st.sampled_from([1, 2]))
def test_runs_in_any_order_give_what_a_new_engine_gives(model, shapes, threads):
    engine, batches = Engine(model, threads), [{"x": floats(*shape, seed=at)} for at, shape in enumerate(shapes)]
    for found, batch in zip([engine.run(batch)["y"] for batch in batches], batches, strict=True):
        np.testing.assert_array_equal(found, Engine(model).run(batch)["y"])


def test_a_callback_that_comes_late_still_sees_every_node(model):
    def names_seen(runs_before):
        engine, seen = Engine(model), []
        for _ in range(runs_before):
            engine.run({"x": floats(*SHAPES[1])})
        engine.after_node = lambda name, *_: seen.append(name)
        engine.run({"x": floats(*SHAPES[1])})
        return seen

    assert names_seen(3) == names_seen(0)


@contextmanager
def engine_with(kernel):
    text = "g (float[N, 8] x) => (float[N, 8] y) { a = Softmax(x)  b = Neg(a)  c = Softmax(b)  y = Softmax(c) }"
    register("Neg")(kernel)
    try:
        yield Engine.load(model_from(text)), partial(run_onnxruntime, model_from(text))
    finally:
        unregister(kernel)


class Replacing(Kernel):
    @classmethod
    def score(cls, node, target):
        return TUNED + 1

    def run(self, call):
        call.outputs = [-call.inputs[0]]


def test_a_kernel_may_replace_the_memory_that_it_was_given():
    with engine_with(Replacing) as (engine, expected):
        for inputs in ({"x": floats(3, 8, seed=seed)} for seed in range(4)):
            assert_close(engine.run(inputs), expected(inputs))


def test_a_workspace_that_keeps_its_contents_is_the_same_for_every_shape():
    used = []

    class Remembering(Replacing):
        owns_workspace = True

        def reshape(self, call):
            call.workspace_bytes = 64 * call.input_types[0].shape[0]

        def run(self, call):
            self.repeat(call)()

        def repeat(self, call):
            (x,), (y,), buffer = call.inputs, call.outputs, call.workspace.buffer
            return lambda: (np.negative(x, out=y), used.append(buffer.size))

    with engine_with(Remembering) as (engine, _):
        for rows in (1, 1, 1, 2, 1):  # the arena has room for two rows, so only the workspace moves
            engine.run({"x": floats(rows, 8)})
    assert used == [64, 64, 64, 128, 128]


@pytest.mark.parametrize("rows", [2, 100_000])
def test_a_lookup_that_fails_on_a_later_run_names_its_node(rows):
    text = "g (int32[N] x) => (float[N] y) { a = Cast<to = 7>(x)  b = Gather(w, a)  y = Neg(b) }"
    engine, x = Engine.load(model_from(text, w=floats(3)), delegate=False), np.arange(rows, dtype=np.int32) % 3
    for _ in range(5):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], -floats(3)[x])
    with pytest.raises(RunError, match="Gather"):
        engine.run({"x": x + 2})
    np.testing.assert_array_equal(engine.run({"x": 2 - x})["y"], -floats(3)[2 - x])
