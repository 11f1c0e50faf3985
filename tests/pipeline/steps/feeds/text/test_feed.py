import json

import numpy as np
import pyarrow as pa
import pytest
from onnxruntime.quantization import quantize_dynamic

from batchinfer.pipeline.errors import SpecError
from batchinfer.pipeline.rows.rows import Rows
from batchinfer.pipeline.steps.tolerance.difference import compare

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hi", "a", "b"]
RANDOM = np.random.default_rng(0)
TABLES = {
    name: RANDOM.standard_normal((rows, 4), np.float32) for name, rows in (("words", 7), ("places", 512), ("kinds", 2))
}
POOLED = {"vector": {"tensor": "hidden", "apply": ["mean_pool"]}}


def tokenizer():
    def special(name, type_id=0):
        return {"SpecialToken": {"id": name, "type_id": type_id}}

    single = [special("[CLS]"), {"Sequence": {"id": "A", "type_id": 0}}, special("[SEP]")]
    return {
        "version": "1.0",
        "truncation": {"max_length": 128, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}, special("[SEP]", 1)],
            "special_tokens": {name: {"id": name, "ids": [WORDS.index(name)], "tokens": [name]} for name in WORDS[2:4]},
        },
        "model": {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }


def save_encoder(bench, inputs=("attention_mask", "token_type_ids"), length="L", name="model.onnx"):
    """Each token is the sum of its word's, its position's and its type's vectors."""
    (bench.folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    kind = "Gather(kinds, token_type_ids)" if "token_type_ids" in inputs else "Gather(kinds, zero)"
    declared = ", ".join(f"int64[N,{length}] {each}" for each in ("input_ids", *inputs))
    body = f"""shape = Shape(input_ids) length = Gather(shape, one) range = Range(zero, length, one)
        word = Gather(words, input_ids) place = Gather(places, range) kind = {kind}
        both = Add(word, place) hidden = Add(both, kind)"""
    graph = f"g ({declared}) => (float[N,{length},4] hidden) {{ {body} }}"
    return bench.save(graph, name, **TABLES, zero=np.int64(0), one=np.int64(1))


def hidden(first, second=None):
    tokens = ["[CLS]", *first.split(), "[SEP]"]
    kinds = [0] * len(tokens)
    tokens += [] if second is None else [*second.split(), "[SEP]"]
    kinds += [1] * (len(tokens) - len(kinds))
    return TABLES["words"][list(map(WORDS.index, tokens))] + TABLES["places"][: len(tokens)] + TABLES["kinds"][kinds]


def assert_pooled(scored, texts):
    expected = [hidden(*np.atleast_1d(text)).mean(axis=0) for text in texts]
    np.testing.assert_allclose(scored.table["vector"].to_pylist(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "length"),
    [
        pytest.param(["attention_mask", "token_type_ids"], "L", id="bert"),
        pytest.param(["attention_mask"], "L", id="no-token-types"),
        pytest.param([], "L", id="no-mask"),
        pytest.param(["attention_mask"], 210, id="fixed-length"),
        pytest.param([], 210, id="fixed-length-no-mask"),
    ],
)
def test_a_text_gets_the_same_vector_beside_any_other(bench, inputs, length):
    save_encoder(bench, inputs, length)
    texts = ["hi", "a b " * 100, "", *("a " * n for n in range(0, 200, 9))]
    assert_pooled(bench.score({"t": texts}, text={"column": "t"}, outputs=POOLED), texts)


@pytest.mark.parametrize("inputs", [["attention_mask"], []])
def test_without_pooling_each_text_gets_its_own_tokens(bench, inputs):
    save_encoder(bench, inputs)
    texts = ["hi", "a b a", ""]
    outputs = {
        "all": "hidden",
        "first": {"tensor": "hidden", "apply": "cls_pool"},
        "last": {"tensor": "hidden", "apply": "last_pool"},
        "most": {"tensor": "hidden", "apply": "max_pool"},
        "tags": {"tensor": "hidden", "apply": "argmax", "labels": list("wxyz")},
    }
    rows = bench.score({"t": texts}, text={"column": "t"}, outputs=outputs).table.to_pylist()
    for text, row in zip(texts, rows, strict=True):
        np.testing.assert_allclose(row["all"], hidden(text), atol=1e-6)
        assert (row["first"], row["last"]) == (row["all"][0], row["all"][-1])
        assert row["most"] == np.max(row["all"], axis=0).tolist()
        assert row["tags"] == ["wxyz"[i] for i in hidden(text).argmax(axis=1)]


def test_a_graph_that_ignores_its_mask_is_never_padded(bench):
    save_encoder(bench)
    body = "hidden = Gather(words, input_ids) vector = ReduceMean<keepdims=0>(hidden, axes)"
    graph = f"g (int64[N,L] input_ids, int64[N,L] attention_mask) => (float[N,4] vector) {{ {body} }}"
    bench.save(graph, words=TABLES["words"], axes=np.int64([1]))
    alone, beside = (bench.values({"t": texts}, text={"column": "t"})[0] for texts in (["hi"], ["hi", "a b " * 9]))
    assert alone == beside


def test_pairs_get_their_token_types(bench):
    save_encoder(bench)
    scored = bench.score(
        {"q": ["hi", "hi", "a"], "d": ["a b", "b", None]}, text={"column": "q", "pair": "d"}, outputs=POOLED
    )
    assert_pooled(scored, [("hi", "a b"), ("hi", "b")])
    assert scored.errors == {2: "the text in 'd' is null"}


def test_the_sentence_config_outranks_the_tokenizers_own_limit(bench):
    model = {"path": save_encoder(bench, name="onnx/model.onnx"), "text": {"column": "t"}, "outputs": POOLED}
    (bench.folder / "sentence_bert_config.json").write_text('{"max_seq_length": 256}')
    (bench.folder / "tokenizer_config.json").write_text('{"model_max_length": 512}')
    texts = ["a " * 140 + word * 60 for word in ("a ", "b ")]
    assert_pooled(bench.score({"t": texts}, model), texts)
    assert "256 tokens (max_seq_length in sentence_bert_config.json)" in bench.explain({"t": texts}, model)


@pytest.mark.parametrize(("max_length", "words"), [(None, 510), (1000, 510), (12, 10)])
def test_long_texts_are_cut_and_counted(bench, max_length, words):
    save_encoder(bench)
    texts = ["a " * 600, "b " * words, "a " * 600]
    scored = bench.score({"t": texts}, text={"column": "t", "max_length": max_length}, outputs=POOLED)
    assert_pooled(scored, ["a " * words, "b " * words, "a " * words])
    assert scored.findings.rows == {("t", "truncated"): 2}


def test_repeated_texts_are_scored_once(bench):
    save_encoder(bench)
    texts = ["b", None, "a", "b", None, "hi", "a"]
    rows = pa.table({"t": pa.array(texts, pa.string_view())})
    scorer = bench.open(rows, text={"column": "t"}, outputs=POOLED)
    engine, fed = scorer.runner._engines.at({}), []
    engine.run = lambda feeds, run=engine.run: fed.extend(feeds["input_ids"]) or run(feeds)
    scored = scorer.score(rows)
    assert len(fed) == 3
    assert_pooled(scored, [text for text in texts if text])
    assert list(scored.errors) == [1, 4]
    assert scored.findings.rows == {("t", "nulls"): 2}


def test_texts_repeat_only_where_the_other_inputs_do(bench):
    """Of a CSV column that feeds the model and is not kept, the reader hands over only the numbers."""
    save_encoder(bench)
    body = "total = ReduceSum<keepdims = 0>(input_ids, axes) y = Add(total, votes)"
    bench.save(f"g (int64[N,L] input_ids, int64[N] votes) => (int64[N] y) {{ {body} }}", axes=np.int64([1]))
    scorer = bench.open({"t": ["a"], "votes": ["1"]}, text={"column": "t"})
    scored = scorer.score(pa.table({"t": ["a", "a", "b", "a"], "votes": [100, 200, 100, 100]}))
    assert scored.table["y"].to_pylist() == [110, 210, 111, 110]


def test_any_other_unbound_input_is_refused(bench):
    save_encoder(bench, ["attention_mask", "speaker"])
    with pytest.raises(SpecError, match="input 'speaker'"):
        bench.bind({"t": ["hi"]}, text={"column": "t"})


def test_a_text_model_with_no_text_option_is_told_of_it(bench):
    save_encoder(bench)
    with pytest.raises(SpecError, match=r"model\.text"):
        bench.bind({"t": ["hi"]})


def test_the_fingerprint_names_the_tokenizer(bench):
    save_encoder(bench)
    before = bench.bind({"t": ["hi"]}, text={"column": "t"}).fingerprint
    (bench.folder / "tokenizer.json").write_text(json.dumps(tokenizer()).replace('"hi"', '"ho"'))
    after = bench.bind({"t": ["hi"]}, text={"column": "t"}).fingerprint
    assert [part for part in before if before[part] != after[part]] == ["tokenizer"]


def test_padding_never_counts_in_a_dynamically_quantized_row(bench):
    """A huge vector for the padding changes no result but through the scale, and the trial's text hides even that."""
    (bench.folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    graph = """g (int64[N,L] input_ids, int64[N,L] attention_mask) => (float[N,L,4] hidden) {
        x = Gather(words, input_ids)  hidden = MatMul(x, w) }"""
    words = TABLES["words"].copy()
    words[0] = words[WORDS.index("a")] = [50, -50, 0, 0]
    path = bench.save(graph, words=words, w=TABLES["places"][:4])
    quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    texts, options = ["hi", "b hi b b"], {"text": {"column": "t"}, "outputs": POOLED}
    assert "one row a call" not in bench.explain({"t": texts}, **options)
    assert bench.values({"t": texts}, **options) == [bench.values({"t": [text]}, **options)[0] for text in texts]


def test_the_error_of_a_text_is_measured_over_its_own_tokens(bench):
    save_encoder(bench)
    rows = pa.table({"t": ["a b hi", "b"]})
    runner = bench.open(rows, text={"column": "t"}, tolerance=0.1).runner
    [call] = runner.calls(Rows.numbered(rows.to_batches()[0]))
    [measured] = runner.measure(call, {})
    norms = [np.linalg.norm(hidden(text)) for text in ("a b hi", "b")]
    np.testing.assert_allclose(compare(measured, measured).norms, norms, rtol=1e-5)


def padded_as(strategy, direction="Right", multiple=None):
    padding = {"strategy": strategy, "direction": direction, "pad_to_multiple_of": multiple}
    return json.dumps(tokenizer() | {"padding": padding | {"pad_id": 1, "pad_type_id": 0, "pad_token": "[UNK]"}})


@pytest.mark.parametrize(
    ("inputs", "length", "padding", "config", "text", "expected"),
    [
        pytest.param(1, "L", [{"Fixed": 5}], {}, {}, ["24311", "255553"], id="fixed-length-and-no-mask"),
        pytest.param(1, "L", [{"Fixed": 9}, "Left"], {}, {"max_length": 4}, ["1243", "2553"], id="within-the-limit"),
        pytest.param(1, "L", ["BatchLongest", "Right", 4], {}, {}, ["2431", "25555311"], id="multiple"),
        pytest.param(1, "L", ["BatchLongest", "Left"], {}, {}, ["243", "255553"], id="only-for-a-batch"),
        pytest.param(2, "L", [{"Fixed": 5}, "Left"], {}, {}, ["243", "255553"], id="left-over"),
        pytest.param(2, 5, ["BatchLongest", "Left"], {}, {}, ["11243", "25553"], id="fixed-graph"),
        pytest.param(
            2, 5, ["BatchLongest"], {"padding_side": "left", "pad_token": "b"}, {}, ["66243", "25553"], id="config"
        ),
        pytest.param(2, 5, ["BatchLongest"], {"tokenizer_class": "GemmaTokenizer"}, {}, ["24311", "25553"], id="saved"),
        pytest.param(2, 5, ["BatchLongest", "Left"], {}, {"padding_side": "right"}, ["24311", "25553"], id="job"),
    ],
)
def test_a_model_gets_the_padding_that_it_needs(bench, inputs, length, padding, config, text, expected):
    declared = ", ".join(f"int64[N,{length}] {name}" for name in ["input_ids", "attention_mask"][:inputs])
    bench.save(f"g ({declared}) => (int64[N,{length}] y) {{ y = Identity(input_ids) }}")
    (bench.folder / "tokenizer.json").write_text(padded_as(*padding))
    (bench.folder / "tokenizer_config.json").write_text(json.dumps(config))
    found = bench.values({"t": ["hi", "a a a a"]}, text={"column": "t", **text})
    assert ["".join(map(str, row)) for row in found] == expected


def test_a_graph_that_reads_its_last_position_finds_each_texts_last_token(bench):
    save_encoder(bench)
    body = "hidden = Gather(words, input_ids) y = Gather<axis = 1>(hidden, last)"
    graph = f"g (int64[N,L] input_ids, int64[N,L] attention_mask) => (float[N,4] y) {{ {body} }}"
    bench.save(graph, words=TABLES["words"], last=np.int64(-2))
    (bench.folder / "tokenizer_config.json").write_text('{"padding_side": "left"}')
    np.testing.assert_array_equal(bench.values({"t": ["hi", "a a b"]}, text={"column": "t"}), TABLES["words"][[4, 6]])


def test_the_side_of_truncation_comes_from_the_tokenizer_unless_the_job_says(bench):
    save_encoder(bench)
    (bench.folder / "tokenizer.json").write_text(json.dumps(tokenizer()).replace('"Right"', '"Left"'))
    for side, kept in [(None, "b hi"), ("right", "a b")]:
        text = {"column": "t", "max_length": 4, "truncation_side": side}
        assert_pooled(bench.score({"t": ["a b hi"]}, text=text, outputs=POOLED), [kept])


def test_a_tokenizer_that_gives_no_token_types_leaves_them_zero(bench):
    save_encoder(bench)
    (bench.folder / "tokenizer_config.json").write_text('{"model_input_names": ["input_ids", "attention_mask"]}')
    scored = bench.score({"q": ["hi"], "d": ["a b"]}, text={"column": "q", "pair": "d"}, outputs=POOLED)
    assert_pooled(scored, ["hi [SEP] a b"])


def test_a_graph_with_its_own_embedding_keeps_its_outputs_and_is_truncated(bench):
    save_encoder(bench)
    outputs = "float[N,L,4] token_embeddings, float[N,4] sentence_embedding"
    body = "token_embeddings = Gather(words, input_ids) sentence_embedding = Gather<axis = 1>(token_embeddings, one)"
    bench.save(f"g (int64[N,L] input_ids) => ({outputs}) {{ {body} }}", words=TABLES["words"], one=np.int64(1))
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in ("Transformer", "LSTM")]
    (bench.folder / "modules.json").write_text(json.dumps(modules))
    (bench.folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 3}')
    for width in (None, 2):
        table = bench.score({"t": ["a"]}, text={"column": "t", "truncate_dim": width}).table
        assert table.column_names == ["token_embeddings", "sentence_embedding"]
        np.testing.assert_array_equal(table["sentence_embedding"].to_pylist(), TABLES["words"][5:6, : width or 3])
