import pickle

import numpy as np
import onnxruntime
import pytest

from batchinfer.runtime import (
    TUNED,
    Engine,
    GraphBuilder,
    Kernel,
    ModelError,
    Target,
    load_graph,
    prepare,
    register,
    unregister,
)
from batchinfer.runtime.compile import canonical

from ..harness import assert_close, floats, model_from, ops_of, run_onnxruntime

X = {"x": floats(5, 40)}
NUMBERS = {name: np.float32(n) for name, n in {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5}.items()}
GELU = "d = Div(a, root) e = Erf(d) p = Add(e, one) m = Mul(a, p) b = Mul(m, half)"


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
            ["Dense", "Delegate"],
            id="subgraph-reads-outer-values",
        ),
    ],
)
def test_the_delegate_takes_the_largest_runs(body, ops):
    model = graph(body)
    assert ops_of(model) == ops
    assert_close(Engine(pickle.loads(pickle.dumps(Engine.load(model).model))).run(X), run_onnxruntime(model, X))


@pytest.mark.parametrize(
    ("body", "opset", "ops"),
    [
        pytest.param("a = Atan(x) b = Pow(a, two) y = Asinh(b)", 11, ["Delegate"], id="written-at-the-files-opset"),
        pytest.param(f"a = Atan(x) {GELU} y = Asinh(b)", 20, ["Delegate"], id="recognised-and-standard"),
        pytest.param(f"a = Atan(x) {GELU} y = Asinh(b)", 13, ["Delegate", "Elementwise", "Delegate"], id="too-new"),
    ],
)
def test_what_a_rewrite_made_is_delegated_only_in_a_form_that_loads(body, opset, ops):
    model = model_from(f"g (float[n, 40] x) => (float[n, 40] y) {{ {body} }}", opset, **NUMBERS)
    assert ops_of(model) == ops
    assert_close(Engine.load(model).run(X), run_onnxruntime(model, X))


def test_a_value_of_unknown_type_stays_in_one_region():
    model = graph("u = com.microsoft.Gelu(x) a = Atan(x) b = MatMul(a, w) c = Asinh(b) y = Add(u, c)")
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_close(Engine.load(model).run(X), run_onnxruntime(model, X))


def test_with_no_such_partition_the_graph_runs_unrewritten(monkeypatch):
    monkeypatch.delenv("BATCHINFER_RAISE_CRASHES")
    body = f"u = com.microsoft.Gelu(x) a = Atan(x) {GELU} y = Add(u, b)"
    model = model_from(f"g (float[n, 40] x) => (float[n, 40] y) {{ {body} }}", 13, **NUMBERS)
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_close(Engine.load(model).run(X), run_onnxruntime(model, X))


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


@pytest.mark.parametrize("optimize", [True, False])
def test_a_transpose_is_not_fused_into_a_product_with_a_vector(optimize):
    x, w = floats(2, 4, 6), floats(4)
    body = "t = Transpose<perm = [0, 2, 1]>(x) p = MatMul(t, w) y = Asinh(p)"
    model = load_graph(model_from(f"g (float[n, 4, 6] x) => (float[n, 6] y) {{ {body} }}", w=w))
    assert_close(Engine(prepare(model, optimize=optimize)).run({"x": x}), {"y": np.arcsinh(w @ x)})


@pytest.mark.parametrize("optimize", [True, False])
def test_a_reference_runs_what_onnx_runtime_has_no_kernel_for(optimize):
    text = "g (int16[n] x) => (float[n] y) { s = Neg(x) m = PRelu(s, x) f = Cast<to = 1>(m) y = Atan(f) }"
    engine, x = Engine(prepare(load_graph(model_from(text)), optimize=optimize)), np.int16([3, -2])
    assert_close(engine.run({"x": x}), {"y": np.arctan(np.float32([-9, 2]))})


def test_the_plain_path_keeps_a_users_kernel_for_an_operator_that_nothing_else_runs():
    @register("Twice")
    class Twice(Kernel):
        score = classmethod(lambda *_: TUNED)

        def run(self, call):
            call.outputs = [2 * call.inputs[0]]

    try:
        engine = Engine(prepare(load_graph(graph("a = Atan(x) y = Twice(a)")), optimize=False))
    finally:
        unregister(Twice)
    assert_close(engine.run(X), {"y": 2 * np.arctan(X["x"])})


def test_the_plain_path_has_no_machine_code():
    model = load_graph(graph("h = MatMul(x, w) y = Softmax(h)"))
    prepared = prepare(model, optimize=False, delegate=False)
    assert [type(step.kernel).__name__ for step in prepared.steps] == ["Reference"] * 2
    assert prepared.transposer is None
    assert_close(Engine(prepared).run(X), Engine(prepare(model)).run(X))


@pytest.mark.parametrize("zero", [[], ["zero"]], ids=["no-zero-point", "zero-point"])
def test_products_of_bytes_are_exact_on_a_cpu_without_vnni(zero):
    x, w = np.full((3, 64), 255, np.uint8), np.int8([[127, -128]] * 64)
    text = f"g (uint8[n, 64] x) => (int32[n, 2] y) {{ y = MatMulInteger({', '.join(['x, w, none', *zero])}) }}"
    model = load_graph(model_from(text, w=w, none=np.uint8(0), zero=np.int8(-3)))
    prepared = prepare(model, Target("x86_64-unknown-linux-gnu", frozenset()), optimize=False)
    assert prepared.steps[0].detail == "MatMulInteger(uint8)"
    assert Engine(prepared).run({"x": x})["y"].tolist() == (x @ (w.astype(int) + 3 * len(zero))).tolist()


def test_a_rewrite_that_crashes_is_recorded_and_fails_tests(monkeypatch):
    model = graph("y = MatMul(x, w)")
    monkeypatch.setattr(canonical, "expand_composites", lambda *_, **__: {}["missing"])
    with pytest.raises(KeyError):
        Engine.load(model)
    monkeypatch.delenv("BATCHINFER_RAISE_CRASHES")
    engine = Engine.load(model)
    assert engine.model.crashes == ["KeyError: 'missing'"]
    assert_close(engine.run(X), run_onnxruntime(model, X))
    with pytest.raises(ModelError, match="not valid"):
        Engine.load(graph("y = NoSuchOperator(x)"))


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(ModelError, match="needs a GPU"):
        Engine(prepare(load_graph(graph("y = MatMul(x, w)")), device="cuda"))
