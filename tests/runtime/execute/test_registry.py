import pickle

import numpy as np
import onnx.parser
import pytest

from batchinfer.runtime import (
    CAN_DO,
    TUNED,
    Engine,
    Kernel,
    ModelError,
    Target,
    Value,
    load_graph,
    reference,
    register,
    unregister,
)
from batchinfer.runtime.backends.reference import Reference
from batchinfer.runtime.execute.kernel import scores
from batchinfer.runtime.operators.define import OPERATORS

from ..harness import floats, model_from

CHAIN = model_from("g (float[n] x) => (float[n] y) { a = Abs(x) b = Relu(a) y = Neg(b) }")


@pytest.fixture
def offer():
    """Registers a Relu that fills its output with a mark, and has no hook but `run`."""
    kernels = []

    def make(mark, score):
        hooks = {"score": classmethod(lambda *_: score), "run": lambda self, call: call.outputs[0].fill(mark)}
        kernels.append(register("Relu")(type(f"Mark{mark}", (Kernel,), hooks | {"__module__": __name__})))
        return kernels[-1]

    yield make
    for kernel in kernels:
        unregister(kernel)


def result():
    return Engine.load(CHAIN).run({"x": np.float32([0.5])})["y"].item()


def test_the_highest_score_wins_and_is_not_fused_away(offer):
    offer(1, TUNED + 1), offer(2, TUNED + 2), offer(3, CAN_DO)
    assert result() == -2


def test_the_first_registered_wins_a_tie_until_it_is_unregistered(offer):
    first, _ = offer(1, TUNED + 1), offer(2, TUNED + 1)
    assert result() == -1
    unregister(first)
    assert result() == -2


def test_zero_declines(offer):
    kernel = offer(1, 0)
    assert kernel not in scores(load_graph(CHAIN).nodes[1], Target.host())
    assert result() == -0.5


def test_the_reference_tier_can_do():
    node = load_graph(model_from("g (float[n] x) => (float[n] y) { y = Erf(x) }")).nodes[0]
    assert scores(node, Target.host())[Reference] == CAN_DO


def test_an_attribute_that_the_reference_does_not_know_is_never_ignored():
    with pytest.raises(ModelError, match=r"No kernel takes node 'y' \(Relu\)"):
        Engine.load(model_from("g (float[n] x) => (float[n] y) { y = Relu<slope = 0.5>(x) }"), delegate=False)


def shift(x, *, by):
    return x + np.float32(by)


def like(x, **_):
    return Value(x.dtype, x.shape)


def test_a_users_operator_travels_with_the_prepared_model():
    text = """<ir_version: 10, opset_import: ["": 20, "mine": 1]>
        g (float[n] x) => (float[n] y) { y = mine.Shift<by = 2.0>(x) }"""
    reference("Shift", like, domain="mine")(shift)
    try:
        sent = pickle.dumps(Engine.load(onnx.parser.parse_model(text)).model)
    finally:
        del OPERATORS["mine", "Shift"]
    np.testing.assert_array_equal(Engine(pickle.loads(sent)).run({"x": floats(3)})["y"], floats(3) + 2)


def test_a_users_operator_does_not_get_our_kernel_for_its_namesake():
    text = """<ir_version: 10, opset_import: ["": 20, "mine": 1]>
        g (float[3, 3] x) => (float[3, 3] y) { y = mine.MatMul(x, x) }"""
    reference("MatMul", lambda a, b: like(a), domain="mine")(lambda a, b: a + b)
    try:
        engine = Engine.load(onnx.parser.parse_model(text))
    finally:
        del OPERATORS["mine", "MatMul"]
    np.testing.assert_array_equal(engine.run({"x": floats(3, 3)})["y"], 2 * floats(3, 3))
