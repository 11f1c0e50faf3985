"""Attention must give what the graph gives, whatever number its mask stands for and however large its scores are."""

import numpy as np
import pytest

from batchinfer.runtime import Engine

from ...encoders import ATTENTIONS, POSITIONS, WIDTH, batch, encoder
from ...harness import assert_close, floats, guarded_engine, run_reference, targets

LOWEST = np.finfo(np.float32).min
FILLS = [0, 3, -1, -50, -1e4, -65504, -1e9, -1e30, LOWEST, -np.inf]
MASKS = np.int64([[1, 1, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0]])

SCORES = """s# = MatMul(qh#, kt#)  d# = Div(s#, root_depth)  hide# = Equal(wide, i0)
    size# = Shape<start = 1, end = 2>(x#)  ends# = Concat<axis = 0>(size#, size#)  from# = Concat<axis = 0>(v0, v0)
    past# = Slice(triangle, from#, ends#)"""
STEPS = {
    "added": "m# = Where(hide#, fill, nought)  b# = Add(d#, m#)",
    "filled": "b# = Where(hide#, fill, d#)",
    "padded-then-causal": "m# = Where(hide#, other, nought)  a# = Add(d#, m#)  b# = Where(past#, a#, fill)",
    "causal-then-padded": "m# = Where(hide#, other, nought)  a# = Where(past#, d#, fill)  b# = Add(a#, m#)",
    "filled-twice": "a# = Where(hide#, other, d#)  b# = Where(past#, a#, fill)",
}


@pytest.fixture
def masked(monkeypatch):
    def make(steps, head, fill, other=-1e4, **changed):
        body = f"{SCORES}  {STEPS[steps]}  p# = Softmax(b#)  c# = MatMul(p#, vh#)"
        monkeypatch.setitem(ATTENTIONS, "own", ("arithmetic", body))
        numbers = {"fill": np.float32(fill), "other": np.float32(other), "triangle": np.tri(POSITIONS, dtype=bool)}
        return encoder("own", head, **{"normalized": True} | numbers | changed)

    return make


def assert_as_the_graph_defines(engine, model, masks=MASKS):
    assert [step.op for step in engine.model.steps].count("FusedAttention") == 2
    inputs = batch(*[masks.shape[1]] * len(masks)) | {"mask": masks}
    # Where every key has a large fill added, the scores keep few digits.
    assert_close(engine.run(inputs), run_reference(model, inputs), 5e-3)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize(("steps", "head"), [("added", "first-token"), ("filled", "mean")])
def test_any_fill_with_any_padding(masked, steps, head, fill):
    model = masked(steps, head, fill)
    assert_as_the_graph_defines(Engine.load(model, delegate=False), model)


@pytest.mark.parametrize(("fill", "other"), [(-1e4, -1e9), (-1e9, -1e4), (-1e4, -1e4), (-1e30, LOWEST), (0, LOWEST)])
@pytest.mark.parametrize("steps", ["padded-then-causal", "causal-then-padded", "filled-twice"])
def test_two_masks_compete_as_their_numbers_say(masked, steps, fill, other):
    for head in ("first-token", "mean"):
        model = masked(steps, head, fill, other)
        assert_as_the_graph_defines(Engine.load(model, delegate=False), model)


@targets
def test_the_kernel_fills_on_every_target(masked, target):
    model = masked("padded-then-causal", "hidden", -1e4, -1e9)
    assert_as_the_graph_defines(guarded_engine(model, target), model, np.repeat(MASKS, 6, axis=1))


@pytest.mark.parametrize("steps", ["added", "filled"])
@pytest.mark.parametrize(
    "changed",
    [
        pytest.param({"wq": floats(WIDTH, WIDTH, scale=1e5)}, id="large-weights"),
        pytest.param({"table": floats(50, WIDTH, scale=300), "normalized": False}, id="large-embeddings"),
    ],
)
def test_scores_that_outweigh_the_mask(masked, steps, changed):
    model = masked(steps, "first-token", -1e4, **changed)
    assert_as_the_graph_defines(Engine.load(model, delegate=False), model, MASKS[[1] * 8])


@pytest.mark.parametrize("steps", ["added", "filled"])
@pytest.mark.parametrize(("fill", "tokens"), [(-1e4, 12), (-65504, 12), (LOWEST, 12), (-np.inf, 12), (-50, 18)])
def test_padding_is_skipped_if_the_fill_hides_it(masked, steps, fill, tokens):
    engine, shapes = Engine.load(masked(steps, "mean", fill)), set()
    engine.after_node = lambda name, inputs, outputs: shapes.add(outputs[0].shape)
    engine.run(batch(9, 3))
    assert (tokens, 3 * WIDTH) in shapes
