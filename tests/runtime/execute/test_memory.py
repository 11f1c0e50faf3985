import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.runtime import Engine
from batchinfer.runtime.execute.memory import ALIGNMENT, Block, Recycler, place

from ..harness import assert_close, floats, model_from, run_onnxruntime

blocks = st.lists(
    st.builds(
        lambda size, first, life: Block(size, first, first + life), st.integers(0, 5000), *[st.integers(0, 9)] * 2
    )
)


@given(blocks, blocks)
def test_blocks_that_are_alive_together_never_share_a_byte(earlier, later):
    place(earlier)
    offsets = [block.offset for block in earlier]
    size = place(later, earlier)
    assert offsets == [block.offset for block in earlier]
    assert all(block.offset % ALIGNMENT == 0 and block.offset + block.size_bytes <= size for block in earlier + later)
    for a, b in itertools.combinations(earlier + later, 2):
        together = a.first <= b.last and b.first <= a.last and a.size_bytes and b.size_bytes
        assert not together or a.offset + a.size_bytes <= b.offset or b.offset + b.size_bytes <= a.offset


RESIDUAL = """g (float[n, 40] x) => (float[] y) {{
    a = MatMul(x, w)  s = Softmax(a)  b = MatMul(s, w)  c = Add(b, a)  t = Softmax(c)  y = Add(t, {last}) }}"""


@pytest.mark.parametrize(("last", "heirs"), [("t", 1), ("a", 0)])
@pytest.mark.parametrize("rows", [1, 7, 100])
def test_a_sum_overwrites_a_residual_that_nothing_else_needs(last, heirs, rows):
    model, inputs = model_from(RESIDUAL.format(last=last), w=floats(40, 40)), {"x": floats(rows, 40)}
    engine = Engine.load(model)
    for _ in range(5):
        assert_close(engine.run(inputs), run_onnxruntime(model, inputs), 1e-4)
    assert [len(plan.outline.heirs) for plan in engine._plans.values()] == [heirs]
    seen = []
    engine.after_node = lambda name, given, made: seen.append((given[-1], made[0].copy()))
    engine.run(inputs)
    np.testing.assert_array_equal(seen[2][0], seen[0][1])


@pytest.mark.parametrize("images", [2, 3, 5])
def test_a_sum_that_outlives_its_stretch_lasts_for_every_image(images):
    """NonZero ends a stretch. The next one takes an image at a time, and reads the sum in its first step alone."""
    text = """g (float[n, 8, 16, 16] x) => (int64[] at, float[] y) {
        a = Conv(x, w)  b = Conv(a, w)  c = Conv<pads = [1, 1, 1, 1]>(b, v)  sum = Add(c, a)
        means = GlobalAveragePool(sum)  at = NonZero(means)
        d = Conv<pads = [9, 9, 9, 9]>(sum, v)  e = Conv<pads = [1, 1, 1, 1]>(d, v)  f = Conv<pads = [1, 1, 1, 1]>(e, v)
        h = Conv<pads = [1, 1, 1, 1]>(f, v)  y = GlobalAveragePool(h) }"""
    model = model_from(text, w=floats(8, 8, 1, 1), v=floats(8, 8, 3, 3, scale=0.1))
    engine, inputs = Engine.load(model, delegate=False), {"x": floats(images, 8, 16, 16)}
    for _ in range(2):  # in the first run, the arena grows and leaves the sum behind
        assert_close(engine.run(inputs), run_onnxruntime(model, inputs), 1e-4)


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 5)), max_size=30))
def test_recycled_memory_is_never_in_two_hands(turns):
    recycler, held = Recycler("a test"), []
    for size, dropped in turns:
        taken = recycler.take(size)[1:]
        assert not any(np.shares_memory(taken, other) for other in held)
        held.append(taken)
        del held[dropped : dropped + 1], taken


def test_memory_that_was_held_together_is_all_recycled():
    recycler = Recycler("a test")
    first = {each.ctypes.data for each in [recycler.take(100) for _ in range(5)]}
    assert {each.ctypes.data for each in [recycler.take(90) for _ in range(5)]} == first
