import numpy as np
import pytest

from batchinfer.runtime import Engine, load_graph
from batchinfer.runtime.editing.driver import Op, apply, rewrite
from batchinfer.runtime.operators import shape_of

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


@pytest.mark.parametrize(
    ("node", "matches"),
    [
        pytest.param("Neg(x)", True, id="covered"),
        pytest.param("Atan(x)", True, id="no-reference"),
        pytest.param("Neg<twice = 1>(x)", False, id="unknown-attribute"),
        pytest.param("Div(x)", False, id="an-input-missing"),
        pytest.param("ai.onnx.ml.Neg(x)", False, id="another-domain"),
    ],
)
def test_a_pattern_matches_only_nodes_whose_meaning_is_known(node, matches):
    (y,) = load_graph(model_from(f"g (float[n] x) => (float[n] y) {{ y = {node} }}")).outputs
    names = Op("Neg|Atan|Div", "x", named="node").match(y)
    assert names == ({"x": y.producer.inputs[0], "node": y.producer} if matches else None)


def test_a_rule_that_asks_for_an_unknown_shape_does_not_apply():
    graph = load_graph(model_from("g (float[] x) => (float[] y) { y = Neg(x) }"))
    apply(graph, rewrite(Op("Neg", "x"))(lambda x: x if shape_of(x) else None))
    assert [node.op for node in graph.nodes] == ["Neg"]


def test_an_output_keeps_a_shape_that_is_only_declared():
    model = model_from("g (float[] x) => (float[n, 3] y) { a = Neg(x)  y = Identity(a) }")
    assert Engine.load(model).outputs[0].shape[1] == 3
