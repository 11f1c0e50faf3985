import pickle

import numpy as np
import onnxruntime
import pytest

from batchinfer.runtime import Engine, GraphBuilder, ModelError, load_graph, prepare

from .helpers import assert_close, floats, model_from, ops_of, run_onnxruntime

X = {"x": floats(5, 40)}


def graph(body, **weights):
    return model_from(f"g (float[n, 40] x) => (float[n, 40] y) {{ {body} }}", w=floats(40, 40, scale=0.1), **weights)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        pytest.param("a = Atan(x) b = Relu(a) y = Asinh(b)", ["Delegate"], id="light-nodes-stay"),
        pytest.param(
            "a = Atan(x) b = MatMul(a, w) y = Asinh(b)", ["Delegate", "Dense", "Delegate"], id="product-is-ours"
        ),
        pytest.param(
            "a = Atan(x) b = MatMul(x, w) c = Asinh(b) y = Add(a, c)", ["Dense", "Delegate"], id="branches-merge"
        ),
        pytest.param("a = Softmax(x) y = Atan(a)", ["Delegate"], id="nothing-repays-a-hand-over"),
        pytest.param('y = Einsum<equation = "ab,bc->ac">(x, w)', ["Delegate"], id="shared-weight"),
        pytest.param(
            "s = SequenceConstruct(x, x) c = Constant<value_int = 1>() a = SequenceAt(s, c) y = MatMul(a, w)",
            ["Delegate", "Dense"],
            id="sequence",
        ),
        pytest.param(
            """h = MatMul(x, w)  same = Identity(h)  most = ReduceMax<keepdims = 0>(x)  test = IsNaN(most)
            y = If(test) <then_branch = t () => (float[n, 40] a) { a = Neg(x) },
                else_branch = e () => (float[n, 40] b) { b = Mul(same, x) }>""",
            ["ReduceMax", "IsNaN", "Dense", "Delegate"],
            id="subgraph-reads-outer-values",
        ),
    ],
)
def test_the_delegate_takes_the_largest_runs(body, ops):
    model = graph(body)
    assert [op.replace("Elementwise", "IsNaN") for op in ops_of(model)] == ops
    assert_close(Engine(pickle.loads(pickle.dumps(Engine.load(model).model))).run(X), run_onnxruntime(model, X))


def test_delegate_false_forbids_it():
    with pytest.raises(ModelError, match=r"No kernel takes node 'y' \(Atan\)"):
        Engine.load(graph("y = Atan(x)"), delegate=False)


def test_a_tensor_inside_a_run_can_be_kept():
    engine = Engine.load(graph("a = Atan(x) y = Asinh(a)"), keep=["a"])
    engine.run(X)
    np.testing.assert_allclose(engine.tensor("a"), np.arctan(X["x"]), atol=1e-6)


def test_nodes_added_to_an_old_model_keep_their_own_opset():
    old = load_graph(model_from("g (float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Softmax<axis = 1>(x) }", opset=11))
    build, x = GraphBuilder(old), floats(4, 2, 3)
    build.output("again", build.op("Softmax", old.outputs[0], axis=1))
    outputs = Engine(prepare(old, optimize=False)).run({"x": x})
    np.testing.assert_allclose([outputs["y"].sum((1, 2)), outputs["again"].sum(1)[:, 0]], 1, rtol=1e-6)


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(ModelError, match="needs a GPU"):
        Engine(prepare(load_graph(graph("y = MatMul(x, w)")), device="cuda"))
