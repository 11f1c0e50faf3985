"""An outline and a layout serve a range of shapes, and give what planning afresh would."""

import copy
import itertools
import operator
import random
import warnings
from collections import Counter

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from batchinfer.runtime import Dim, Engine, ModelError, RunError, load_graph, prepare
from batchinfer.runtime.execute import executor, plan
from batchinfer.runtime.execute.traced import Trace, still_hold
from batchinfer.runtime.operators.define import Operator

from ..decoders import decoder, feed
from ..encoders import batch, encoder
from ..harness import assert_close, floats, model_from, run_onnxruntime

CNN = model_from(
    """g (float[n, 3, h, w] x) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1)  b = Conv<pads = [1, 1, 1, 1]>(a, w2)  c = Add(a, b)
        d = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(c)  y = Conv(d, w2)
    }""",
    w1=floats(4, 3, 3, 3),
    w2=floats(4, 4, 3, 3),
)
FOUND = model_from(
    """g (float[n] x) => (float[] y) {
        h = Relu(x)  at = NonZero(h)  f = Cast<to = 1>(at)  size = Shape(x)  flat = Reshape(f, last)
        ones = ConstantOfShape<value = float[1] {1}>(size)  all = Concat<axis = 0>(h, flat, ones)  y = Neg(all)
    }""",
    last=[-1],
)


def two_inputs(body, **constants):
    model = model_from(f"g (float[a, b] x, float[c, d] z) => (float[] y) {{ {body} }}", **constants)
    return model, lambda pick: {"x": floats(pick(0, 4), pick(0, 6)), "z": floats(pick(0, 4), pick(0, 6))}


MODELS = {
    "decoder": (decoder(2), lambda pick: feed(2, pick(1, 3), pick(0, 420), pick(1, 5))),
    "packed": (encoder("dynamo", "mean"), lambda pick: batch(*(pick(1, 90) for _ in range(pick(1, 4))))),
    "padded": (encoder("relative-positions"), lambda pick: batch(*(pick(1, 90) for _ in range(pick(1, 4))))),
    "by-image": (CNN, lambda pick: {"x": floats(pick(1, 3), 3, pick(1, 50), pick(20, 50))}),
    "shaped-by-values": (FOUND, lambda pick: {"x": floats(pick(0, 400))}),
    "broadcast": two_inputs("h = Add(x, z)  y = Softmax(h)"),
    "product": two_inputs("h = MatMul(x, z)  y = Neg(h)"),
    "joined": two_inputs("h = Concat<axis = 0>(x, z)  y, rest = Split<num_outputs = 2, axis = 1>(h)"),
    "inexact-reshape": two_inputs(
        "s = Shape<start = 1>(z)  to = Concat<axis = 0>(s, last)  h = Reshape(x, to)  y = Neg(h)", last=[-1]
    ),
    "negative-bounds": two_inputs(
        "s = Shape(z)  t = Sub(s, three)  u = Div(t, two)  h = Slice(x, u, t)  y = Neg(h)", three=3, two=2
    ),
    "cropping-pad": two_inputs(
        "s = Shape(z)  t = Sub(s, three)  p = Concat<axis = 0>(t, t)  h = Pad(x, p)  y = Neg(h)", three=3
    ),
    "compared-sizes": two_inputs(
        "s = Shape(x)  t = Shape(z)  same = Equal(s, t)  u = Where(same, s, one)  h = Expand(z, u)  y = Neg(h)", one=1
    ),
}


def outcome(engine, inputs):
    try:
        return engine.run(inputs)
    except RunError as error:
        return str(error)


@pytest.fixture
def made(monkeypatch):
    """The name of each costly thing that is done."""
    names = []
    for owner, name in ((plan, "Outliner"), (plan, "place"), (Operator, "infer")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real, name=name: names.append(name) or real(*given))
    return names


@pytest.mark.parametrize(("model", "make"), MODELS.values(), ids=MODELS)
def test_any_history_of_shapes_gives_the_results_and_errors_of_a_new_engine(model, make):
    prepared = prepare(load_graph(model), delegate=False)
    engine, pick, most, ran = Engine(prepared), random.Random(0).randint, 0, 0
    for _ in range(120):
        inputs, fresh = make(pick), Engine(prepared)
        expected = outcome(fresh, inputs)
        np.testing.assert_equal(outcome(engine, inputs), expected)
        most, ran = max(most, fresh.arena_bytes), ran + isinstance(expected, dict)
        assert engine.arena_bytes <= 1.4 * most
    assert ran >= 8
    for each in engine._plans.values():
        for a, b in itertools.combinations(each.layout.blocks.values(), 2):
            together = a.first <= b.last and b.first <= a.last and a.size_bytes and b.size_bytes
            assert not together or a.end <= b.offset or b.end <= a.offset


def test_a_growing_cache_is_outlined_once_and_laid_out_seldom(made):
    model = decoder(3)
    engine, inputs = Engine.load(model, delegate=False), feed(3, 1, 20, 1)
    made.clear()
    for _ in range(300):
        outputs = engine.run(inputs)
        last, inputs = inputs, {"ids": inputs["ids"], **{f"keys_{at}": outputs[f"all_keys_{at}"] for at in range(3)}}
    assert made.count("Outliner") == 1 and made.count("place") < 60
    assert made.count("infer") < 300 + 2 * len(engine.model.steps)  # for each token, only Range's
    assert_close(outputs, run_onnxruntime(model, last))


def test_a_new_shape_in_the_range_runs_no_shape_rule_and_places_nothing(made):
    engine = Engine.load(CNN)
    engine.run({"x": floats(9, 3, 30, 40)})
    made.clear()
    for rows in range(5, 9):
        engine.run({"x": floats(rows, 3, 30, 30 + rows)})
    assert made == []


def test_a_shape_that_is_invalid_within_a_range_names_its_node():
    engine = Engine.load(model_from("g (float[n] x) => (float[] y) { [pairs] y = Reshape(x, to) }", to=[-1, 2]))
    assert [engine.run({"x": floats(n)})["y"].shape for n in (4, 6)] == [(2, 2), (3, 2)]
    with pytest.raises(RunError, match=r"'pairs'.*\[5\].*do not divide by 2"):
        engine.run({"x": floats(5)})


def test_a_layout_that_found_no_memory_is_not_used_for_smaller_shapes(monkeypatch):
    def allocate(size_bytes, purpose, real=executor.allocate):
        return real(size_bytes if size_bytes < 1 << 20 else 1 << 60, purpose)

    monkeypatch.setattr(executor, "allocate", allocate)
    engine, small = Engine.load(CNN), {"x": floats(2, 3, 40, 40)}
    with pytest.raises(RunError, match="for the arena"):
        engine.run({"x": floats(2, 3, 400, 400)})
    assert_close(engine.run(small), run_onnxruntime(CNN, small))


def test_the_cache_of_outlines_is_bounded(monkeypatch, made):
    monkeypatch.setattr(plan, "OUTLINES_CACHED", 2)
    engine = Engine.load(two_inputs("y = Add(x, z)")[0])
    for x, z in [((2, 3), (2, 3)), ((1, 3), (2, 3)), ((2, 3), (2, 1)), ((4, 5), (4, 5))]:
        engine.run({"x": floats(*x), "z": floats(*z)})
    assert made.count("Outliner") == 4


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt])
def test_answers_hold_for_just_the_sizes_that_would_give_them(compare):
    def rule(n):
        return compare(7 - n % 4, n // 2)

    for first, later in itertools.product(range(16), repeat=2):
        trace = Trace({"n": first})
        assert rule(trace.traced(Dim.named("n"))) == rule(first)
        assert still_hold(trace.answers, {"n": later}) == (rule(later) == rule(first))


@pytest.mark.parametrize("take", [int, float, range, hash, np.zeros, lambda n: n * 0.5, lambda n: n == 2.0])
def test_a_traced_size_never_gives_its_number_away(take):
    with pytest.raises(TypeError):
        take(Trace({"n": 2}).traced(Dim.named("n")))


def opened(case):
    """One of ONNX's cases with every size left open and its small integer operands made constants, and its arrays."""
    model, ((arrays, _), *_) = copy.deepcopy(case.model), case.data_sets
    varying = {}
    for at, (info, array) in enumerate(zip(case.model.graph.input, arrays, strict=True)):
        if at and (array.ndim == 0 or (array.ndim == 1 and array.dtype == np.int64) or info.name == "scales"):
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
        else:
            varying[info.name] = array
    for info in (*model.graph.input, *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    return model, varying


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_every_operators_rule_gives_in_its_range_what_it_gives_afresh():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    rng, tried = random.Random(0), Counter()
    for case in cases:
        op, arrays = case.model.graph.node[0].op_type, case.data_sets[0][0]
        if len(case.model.graph.node) > 1 or tried[op] == 4 or not all(isinstance(x, np.ndarray) for x in arrays):
            continue
        model, varying = opened(case)
        try:
            engine = Engine.load(model, delegate=False)
        except ModelError:
            continue
        tried[op] += 1
        for turn in range(10):
            sizes = {n: rng.choice([n, n, rng.randint(0, 7)]) if turn else n for x in varying.values() for n in x.shape}
            inputs = {name: np.resize(x, [sizes[n] for n in x.shape]) for name, x in varying.items()}
            np.testing.assert_equal(outcome(engine, inputs), outcome(Engine(engine.model), inputs), case.name)
    assert len(tried) > 80
