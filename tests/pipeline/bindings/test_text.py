import json

import numpy as np
import pyarrow as pa
import pytest
from onnxruntime.quantization import quantize_dynamic

from batchinfer.pipeline.errors import SpecError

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
        "tags": {"tensor": "hidden", "apply": "argmax", "labels": list("wxyz")},
    }
    rows = bench.score({"t": texts}, text={"column": "t"}, outputs=outputs).table.to_pylist()
    for text, row in zip(texts, rows, strict=True):
        np.testing.assert_allclose(row["all"], hidden(text), atol=1e-6)
        assert row["first"] == row["all"][0]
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
    engine, fed = scorer._runners[0].engines.float32, []
    engine.run = lambda feeds, run=engine.run: fed.extend(feeds["input_ids"]) or run(feeds)
    scored = scorer.score(rows)
    assert len(fed) == 3
    assert_pooled(scored, [text for text in texts if text])
    assert list(scored.errors) == [1, 4]
    assert scored.findings.rows == {("t", "nulls"): 2}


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
    runner = bench.open(rows, text={"column": "t"}, tolerance=0.1)._runners[0]
    runner.recording = []
    runner.score(rows.to_batches()[0], ["t"])
    [(_, _, [floats])] = runner.recording
    np.testing.assert_allclose(floats.norms(), [np.linalg.norm(hidden(text)) for text in ("a b hi", "b")], rtol=1e-5)
