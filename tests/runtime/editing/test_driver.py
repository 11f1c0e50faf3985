import numpy as np
import pytest

from batchinfer.runtime import Engine, load_graph
from batchinfer.runtime.editing.driver import Op, apply, rewrite

from ..harness import floats, model_from

NEGATE = model_from("g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")


@rewrite(Op("Neg", "x"))
def misread_shape(x):
    return Op("Sub", np.zeros(x.shape[2], np.float32), x)


@rewrite(Op("Neg", "x"))
def build_nonsense(x):
    return Op("MatMul", x, floats(4, 4))


@pytest.mark.parametrize(("rule", "cause"), [(misread_shape, "IndexError"), (build_nonsense, "cannot be multiplied")])
def test_a_crash_names_the_rule_and_the_node(rule, cause):
    with pytest.raises(RuntimeError, match=rf"{rule.function.__name__} crashed at node 'y' \(Neg\).*{cause}"):
        apply(load_graph(NEGATE), rule)


def test_a_factor_near_one_is_not_one():
    model = model_from("g (double[n] x) => (double[n] y) { y = Mul(x, rate) }", rate=np.float64(1 + 1e-7))
    assert Engine.load(model).run({"x": np.float64([1e9])})["y"] == 1e9 * (1 + 1e-7)
