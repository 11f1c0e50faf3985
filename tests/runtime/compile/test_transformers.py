import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from batchinfer.runtime import Engine, GraphBuilder, RunError, load_graph, mixes_rows, prepare
from batchinfer.runtime.backends.cpu.jit import machine_code
from batchinfer.runtime.backends.cpu.kernels.products.attention import TiledAttention
from batchinfer.runtime.operators.networks.attention import Heads

from ..encoders import ATTENTIONS, batch, encoder
from ..harness import assert_close, floats, guarded_engine, model_from, ops_of, run_onnxruntime, run_reference, targets

MASKED = [spelling for spelling in ATTENTIONS if spelling != "causal-operator"]


@pytest.mark.parametrize("spelling", ATTENTIONS)
def test_each_spelling_becomes_three_products_and_one_attention_a_layer(spelling):
    model, inputs = encoder(spelling), batch(33, 7, 1)
    ops = ops_of(model, delegate=False)
    assert (ops.count("FusedAttention"), ops.count("Dense")) == (2, 6)
    assert not {"MatMul", "Softmax", "ReduceMean", "LayerNormalization", "Reshape", "Pack"} & set(ops)
    assert_close(guarded_engine(model, None).run(inputs), run_onnxruntime(model, inputs))
    assert mixes_rows(load_graph(model)) is None


@pytest.mark.parametrize("head", ["first-token", "mean"])
@pytest.mark.parametrize("spelling", MASKED)
def test_padding_is_skipped_where_no_output_can_see_it(spelling, head):
    model, inputs, rows = encoder(spelling, head, normalized=spelling == "minus-10000"), batch(33, 7, 1), []
    engine = Engine.load(model, delegate=False)
    engine.after_node = lambda name, inputs, outputs: rows.append(outputs[0].shape)
    assert_close(engine.run(inputs), run_onnxruntime(model, inputs))
    assert (41, 72) in rows
    assert ((3, 1, 24) in rows) == (head == "first-token")


@pytest.mark.parametrize("head", ["hidden", "unmasked-mean"])
def test_padding_that_may_reach_an_output_is_computed_and_inspect_says_why(head):
    (reason,) = prepare(load_graph(encoder(head=head))).declined
    assert "pack_tokens" in reason and "may reach an output" in reason


@pytest.fixture(scope="module", params=["divided", "minus-10000", "dynamo", "masked-fill"])
def pooled(request):
    models = [encoder(request.param, head, normalized=True) for head in ("first-token", "mean")]
    return [(model, Engine.load(model, delegate=False)) for model in models]


@given(arrays(np.int64, st.tuples(st.integers(1, 3), st.integers(1, 20)), elements=st.integers(0, 1)))
def test_any_mask_gives_what_the_graph_defines(pooled, mask):
    inputs = batch(*[mask.shape[1]] * len(mask)) | {"mask": mask}
    for model, engine in pooled:
        # Scores beside -10,000 keep only three decimals, so a wholly masked row is that loose.
        assert_close(engine.run(inputs), run_reference(model, inputs), 1e-4 if mask.any(axis=1).all() else 5e-3)


def with_output(op, *after, **attributes):
    graph = load_graph(encoder("dynamo"))
    build = GraphBuilder(graph)
    y = graph.outputs.pop()
    for each in after:
        y = build.op(each, y, axis=-1)
    return build.output("pooled", build.op(op, y, graph.inputs[1], **attributes))


@pytest.mark.parametrize(
    "graph", [with_output("MeanPool"), with_output("Unpad", "Softmax", "ArgMax")], ids=["mean", "tags"]
)
def test_a_jobs_own_pooling_is_packed(graph):
    assert "Pack" in ops_of(graph)
    assert_close(Engine.load(graph).run(batch(9, 30)), run_reference(graph, batch(9, 30)))


@pytest.mark.parametrize("graph", [with_output("MeanPool"), encoder(head="first-token")], ids=["mean", "first-token"])
def test_a_text_has_the_same_bits_alone_in_any_batch_and_on_any_threads(graph):
    lengths = (70, 17, 3, 33, 48)
    (together,) = Engine.load(graph, threads=2).run(inputs := batch(*lengths)).values()
    engine = Engine.load(graph)
    for row, length in enumerate(lengths):
        (alone,) = engine.run({name: x[row : row + 1, :length] for name, x in inputs.items()}).values()
        np.testing.assert_array_equal(alone[0], together[row])


def test_changing_lengths_compile_nothing_and_need_no_more_memory():
    engine = Engine.load(with_output("MeanPool"))
    engine.run(batch(80, 80))
    before = machine_code.compile_ir.cache_info(), engine.arena_bytes, engine.scratch_bytes
    for length in range(1, 80):
        engine.run(batch(length, 80 - length))
    assert (machine_code.compile_ir.cache_info(), engine.arena_bytes, engine.scratch_bytes) == before


def attention(heads, packed=False):
    build = GraphBuilder()
    sizes = {"q": heads.depth, "k": heads.depth, "v": heads.value_depth}
    q, k, v = (
        build.input(name, np.float32, [*(["t"] if packed else ["n", "q" if name == "q" else "k"]), heads.count * size])
        for name, size in sizes.items()
    )
    starts = build.input("starts", np.int64, ["m"]) if packed else None
    bias = build.input("bias", np.float32, "abcd")
    return build.output("y", build.op("FusedAttention", q, k, v, starts, starts, bias, heads=heads))


@targets
@pytest.mark.parametrize(("depth", "value_depth"), [(1, 1), (17, 33), (32, 65)])
def test_the_kernel_around_its_tile_edges(target, depth, value_depth):
    graph = attention(Heads(2, depth, value_depth, 0.3))
    engine = guarded_engine(graph, target, TiledAttention)
    for queries, keys in [(1, 1), (7, 15), (24, 16), (25, 17), (3, 32), (49, 33), (2, 70)]:
        inputs = {"q": floats(2, queries, 2 * depth), "k": floats(2, keys, 2 * depth, seed=1)}
        inputs["v"] = floats(2, keys, 2 * value_depth, seed=2)
        for bias in [floats(2, 2, queries, keys), floats(2, 1, 1, keys), floats(1, 2, queries, 1)]:
            assert_close(engine.run(inputs | {"bias": bias}), run_reference(graph, inputs | {"bias": bias}))


@pytest.mark.parametrize("zeroes", ["nothing", "masked rows", "NaN rows"])
def test_rows_with_no_key_to_attend_to(zeroes):
    graph, bias = attention(Heads(1, 4, 4, 1.0, zeroes=zeroes)), np.zeros((1, 1, 3, 3), np.float32)
    bias[..., 0, :], bias[..., 1, 1] = -np.inf, np.nan
    inputs = {"q": floats(1, 3, 4), "k": floats(1, 3, 4), "v": floats(1, 3, 4), "bias": bias}
    assert_close(guarded_engine(graph, None).run(inputs), run_reference(graph, inputs))


@pytest.mark.parametrize("starts", [[0, 2, 9], [0, 6, 5], [1, 3, 5], [0, 0, 5]])
def test_starts_that_do_not_fit_never_reach_machine_code(starts):
    inputs = dict.fromkeys("qkv", floats(5, 4)) | {"starts": np.int64(starts), "bias": floats(2, 1, 1, 4)}
    with pytest.raises(RunError, match="starts"):
        Engine.load(attention(Heads(1, 4, 4, 1.0), packed=True)).run(inputs)


@pytest.mark.parametrize(
    ("body", "terms"),
    [
        pytest.param("a = Mul(x, r) e = Erf(a) p = Add(one, e) h = Mul(half, p) y = Mul(x, h)", "Gelu", id="erf"),
        pytest.param("a = Mul(x, r) e = Erf(a) h = Mul(x, half) p = Mul(h, e) y = Add(h, p)", "Gelu", id="distributed"),
        pytest.param(
            "c = Pow(x, three) a = Mul(c, k) s = Add(x, a) i = Mul(s, g) t = Tanh(i) p = Add(t, one) h = Mul(x, half) "
            "y = Mul(h, p)",
            "Gelu",
            id="tanh",
        ),
        pytest.param(
            "s = Sigmoid(x) a = Add(s, tiny) y = Mul(a, x)", "Sigmoid Add Mul", id="silu-only-while-x-is-small"
        ),
        pytest.param("s = Sigmoid(x) y = Mul(s, x)", "Swish", id="silu"),
        pytest.param("n = Neg(x) e = Exp(n) p = Add(e, one) y = Div(x, p)", "Swish", id="silu-by-exp"),
        pytest.param("a = Mul(x, g) e = Erf(a) p = Add(one, e) y = Mul(x, p)", "Mul Erf Add Mul", id="not-gelu"),
    ],
)
def test_activations_are_recognised_by_their_values(body, terms):
    numbers = {"r": 0.5**0.5, "one": 1, "half": 0.5, "three": 3, "k": 0.044715, "g": (2 / np.pi) ** 0.5, "tiny": 1e-9}
    model = model_from(f"g (float[n] x) => (float[n] y) {{ {body} }}", **{k: np.float32(v) for k, v in numbers.items()})
    engine = Engine.load(model)
    assert [step.detail for step in engine.model.steps] == [terms]
    assert_close(engine.run({"x": floats(99, scale=3)}), run_onnxruntime(model, {"x": floats(99, scale=3)}), 1e-6)


def test_heads_that_are_split_another_way_are_rearranged_first():
    model = encoder()
    for node in model.graph.node:
        if node.output[0] == "k4_0":
            node.input[1], node.output[0] = "crossed", "crossed_0"
            swap = model_from("g () => () { k4_0 = Transpose<perm = [0, 1, 3, 2]>(crossed_0) }", crossed=[0, 0, 8, 3])
    model.graph.node.extend(swap.graph.node)
    model.graph.initializer.extend(swap.graph.initializer)
    engine = Engine.load(model, delegate=False)
    assert [step.op for step in engine.model.steps].count("FusedAttention") == 2
    assert_close(engine.run(batch(5, 9)), run_onnxruntime(model, batch(5, 9)))


def test_a_bias_on_regrouped_scores_is_declined_with_its_reason():
    text = """g (float[4, 5, 16] x) => (float[4, 5, 16] y) {
        split = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        s = MatMul(q, k)  w = Reshape(s, windows)  b = Add(w, bias)  r = Reshape(b, back)  p = Softmax(r)
        c = MatMul(p, q)  t = Transpose<perm = [0, 2, 1, 3]>(c)  y = Reshape(t, merged)
    }"""
    shapes = {"heads": [4, 5, 2, 8], "windows": [2, 4, 5, 5], "back": [4, 2, 5, 5], "merged": [4, 5, 16]}
    model, inputs = model_from(text, bias=floats(1, 4, 5, 5), **shapes), {"x": floats(4, 5, 16)}
    engine = Engine.load(model, delegate=False)
    assert any("grouped another way" in reason for reason in engine.model.declined)
    assert_close(engine.run(inputs), run_onnxruntime(model, inputs))


def test_skipped_padding_cannot_become_nan_before_it_is_masked():
    graph = load_graph(encoder())
    build, hidden = GraphBuilder(graph), graph.outputs.pop()
    unit = build.op("Log", build.op("Abs", build.op("LpNormalization", hidden, axis=-1)))
    weights = build.op("Cast", build.op("Unsqueeze", graph.inputs[1], [-1]), to=1)
    build.output("y2", build.op("ReduceSum", build.op("Mul", unit, weights), [1]))
    assert "Pack" in ops_of(graph)
    assert_close(Engine.load(graph).run(batch(9, 2)), run_reference(graph, batch(9, 2)), 1e-3)
