"""Small calls that come again take a short cut. Nothing may show it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchinfer.runtime import Engine, RunError

from ..harness import floats, model_from

CLASSIFIER = model_from(
    """g (float[N, 8] x, int64[N] at) => (float[] p, int64[] label, float[] picked, float[] same, float[] flat) {
        h = MatMul(x, w)  p = Softmax(h)  best = ArgMax<axis = 1, keepdims = 0>(p)  label = Gather(classes, best)
        picked = Gather(w, at)  same = Identity(x)  flat = Reshape(p, all) }""",
    w=floats(8, 3),
    classes=np.int64([10, 20, 30]),
    all=[-1],
)


def batch(rows, seed=0):
    return {"x": floats(rows, 8, seed=seed), "at": np.arange(rows) % 8}


def warm(**options):
    engine = Engine.load(CLASSIFIER, **options)
    for _ in range(4):
        engine.run(batch(2))
    assert engine._replay
    return engine


@given(st.lists(st.sampled_from([0, 1, 2, 2, 2, 2, 10_000]), max_size=20), st.sampled_from([1, 2]))
def test_results_are_right_and_stay_the_callers(sizes, threads):
    engine, batches = Engine(model := Engine.load(CLASSIFIER).model, threads), list(map(batch, sizes, range(20)))
    for found, inputs in zip(list(map(engine.run, batches)), batches, strict=True):
        np.testing.assert_equal(found, Engine(model).run(inputs))


def test_kept_tensors_callbacks_and_other_layouts():
    engine, inputs, seen = warm(keep=["h"]), batch(2, seed=5), []
    results = engine.run(inputs | {"x": np.asfortranarray(inputs["x"])})
    np.testing.assert_allclose(engine.tensor("h"), inputs["x"] @ floats(8, 3), atol=1e-5)
    assert "h" not in results and engine.output("p") is results["p"]
    engine.after_node = lambda name, *_: seen.append(name)
    np.testing.assert_equal(engine.run(inputs), results)
    assert seen


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"at": np.int64([0, 8])}, "Gather"),
        ({"x": np.zeros((2, 8))}, "float64"),
        ({"x": np.zeros((2, 1), np.float32)}, r"\[2, 1\]"),
        ({"other": 1}, "no input 'other'"),
    ],
)
def test_bad_input_gets_its_usual_error(change, message):
    engine = warm()
    with pytest.raises(RunError, match=message):
        engine.run(batch(2) | change)
    with pytest.raises(RunError, match="until a run has succeeded"):
        engine.output(0)


def test_a_closed_engine_is_refused():
    (engine := warm()).close()
    with pytest.raises(RunError, match="closed"):
        engine.run(batch(2))
