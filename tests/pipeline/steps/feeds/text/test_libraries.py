"""Text models against the libraries that they come from: transformers and sentence-transformers."""

import json
import shutil
import warnings
from string import ascii_letters

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from batchinfer.jobs import Job, SpecError
from batchinfer.jobs.spec.draft import Draft

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer
st = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

TEXTS = ["a", "", "Café au Lait, 中文!", " ab  cd", "x<new>y <mask> z</s>b [MASK]c", "ab c " * 20, "b a d"]
LETTERS = [*ascii_letters, *"é,!中文<>/[]"]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
ECHO = "g (int64[N, L] input_ids) => (int64[N, L] y) { y = Identity(input_ids) }"


def make_tokenizer(name):
    """Small ones, which know single characters and a word or two."""

    def numbered(tokens):
        return {token: i for i, token in enumerate(dict.fromkeys(tokens))}

    make = getattr(transformers, f"{name}Tokenizer")
    if name == "Bert":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{each}" for each in LETTERS)]
        return make(vocab=numbered(words))
    if name in ("GPT2", "Roberta"):
        letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        return make(vocab=numbered([*SPECIAL, *letters, "Ġa", "<|endoftext|>"]), merges=[("Ġ", "a")])
    if name == "Llama":
        return make(vocab=numbered([*SPECIAL, "▁", *LETTERS, "▁a"]), merges=[("▁", "a")], add_bos_token=True)
    pieces = [*SPECIAL, "[CLS]", "[SEP]", "[MASK]", "[PAD]", "[UNK]", "▁", "▁a", "▁,", *LETTERS]
    return make(vocab=[(piece, -1.0) for piece in pieces])


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def corrections(bench, *steps, **model):
    fingerprint = bench.bind({"t": ["a"], "u": ["b"]}, *steps, **model).fingerprint
    return [key.removeprefix("corrected: ") for key in fingerprint if key.startswith("corrected: ")]


def added(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "normalized": False, "single_word": False, **flags}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Bert", {}),
        ("Bert", {"do_lower_case": False}),
        ("Bert", {"strip_accents": False}),
        ("Bert", {"strip_accents": True}),
        ("Bert", {"do_lower_case": False, "strip_accents": True}),
        ("Bert", {"tokenize_chinese_chars": False}),
        ("Bert", {"split_special_tokens": True}),
        ("Bert", {"truncation_side": "left"}),
        ("Bert", {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}),
        ("Bert", {"added_tokens_decoder": {"131": added("<new>", special=False)}}),
        ("GPT2", {}),
        ("GPT2", {"add_prefix_space": True}),
        ("GPT2", {"add_bos_token": True, "do_lower_case": True}),
        ("GPT2", {"mask_token": "<mask>"}),
        ("GPT2", {"additional_special_tokens": ["</s>"]}),
        ("GPT2", {"added_tokens_decoder": {"4": added("<mask>", lstrip=True, special=True)}}),
        ("Roberta", {}),
        ("Roberta", {"add_prefix_space": True}),
        ("Llama", {}),
        ("Llama", {"add_prefix_space": False}),
        ("Llama", {"legacy": True}),
        ("XLMRoberta", {"do_lower_case": True}),
        ("XLMRoberta", {"add_prefix_space": False}),
        ("Albert", {"do_lower_case": False}),
        ("Albert", {"keep_accents": True}),
        ("DebertaV2", {}),
        ("DebertaV2", {"do_lower_case": True}),
        ("DebertaV2", {"split_by_punct": True}),
        ("DebertaV2", {"add_prefix_space": False}),
    ],
    ids=str,
)
def test_tokens_are_those_of_transformers_and_only_a_change_is_a_correction(bench, name, settings):
    def expected():
        tokenizer = transformers.AutoTokenizer.from_pretrained(bench.folder)
        return tokenizer([*TEXTS[2:], "ab"], truncation=True, max_length=40)["input_ids"]

    bench.save(ECHO)
    make_tokenizer(name).save_pretrained(bench.folder)
    before = expected()
    edit(bench.folder / "tokenizer_config.json", **settings)
    text = {"column": "t", "max_length": 40}
    assert bench.values({"t": [*TEXTS[2:], "ab"]}, text=text) == expected()
    assert bool(corrections(bench, text=text)) == (expected() != before)


@pytest.mark.parametrize("name", ["T5", "XLMRoberta", "Albert"])
@pytest.mark.parametrize("keeps_spaces", [True, False])
def test_a_last_space_is_no_token_to_a_class_that_splits_at_spaces(bench, name, keeps_spaces):
    """The tokenizer.json of google/flan-t5-small lacks the split."""
    bench.save(ECHO)
    make_tokenizer(name).save_pretrained(bench.folder)
    if keeps_spaces:
        edit(bench.folder / "tokenizer.json", pre_tokenizer={"type": "Metaspace", "replacement": "▁"})
    texts, text = ["ab ", " a b ", "a </s> b", "ab"], {"column": "t"}
    expected = transformers.AutoTokenizer.from_pretrained(bench.folder)(texts).input_ids
    assert bench.values({"t": texts}, text=text) == expected
    assert bool(corrections(bench, text=text)) == keeps_spaces


def test_the_older_files_of_added_and_special_tokens_are_read(bench):
    bench.save(ECHO)
    tokenizer = make_tokenizer("GPT2")
    tokenizer.save_pretrained(bench.folder)
    edit(bench.folder / "added_tokens.json", **{"<new>": len(tokenizer)})
    edit(bench.folder / "special_tokens_map.json", mask_token=added("<mask>", lstrip=True))
    [expected] = transformers.AutoTokenizer.from_pretrained(bench.folder)(TEXTS[4:5])["input_ids"]
    assert {len(tokenizer), SPECIAL.index("<mask>")} <= set(expected)
    assert bench.values({"t": TEXTS[4:5]}, text={"column": "t"}) == [expected]


@pytest.mark.parametrize(("bos", "eos"), [(True, True), (False, True), (False, False), (True, False)])
@pytest.mark.parametrize("pair", [None, "u"])
def test_the_config_says_which_ends_a_text_gets(bench, bos, eos, pair):
    """Since version 5, transformers obeys these keys only as arguments."""
    bench.save(ECHO)
    make_tokenizer("Llama").save_pretrained(bench.folder)
    ends = {"add_bos_token": bos, "add_eos_token": eos}
    edit(bench.folder / "tokenizer_config.json", **ends)
    rows, text = {"t": TEXTS[2:], "u": TEXTS[:1:-1]}, {"column": "t", "pair": pair, "max_length": 20}
    tokenizer = transformers.AutoTokenizer.from_pretrained(bench.folder, **ends)
    assert (
        bench.values(rows, text=text) == tokenizer(rows["t"], rows.get(pair), truncation=True, max_length=20).input_ids
    )
    assert bool(corrections(bench, text=text)) == (eos or not bos)


class Hidden(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def save_transformer(folder, name, inputs=("input_ids", "attention_mask"), length=None):
    torch.manual_seed(0)
    tokenizer = make_tokenizer(name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = getattr(transformers, f"{name}Config")(
        vocab_size=len(tokenizer), max_position_embeddings=32, initializer_range=0.3, **sizes
    )
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    example = {each: torch.ones((2, length or 5), dtype=torch.int64) for each in inputs}
    axes = dict.fromkeys([*inputs, "last_hidden_state"], {0: "N"} if length else {0: "N", 1: "L"})
    (folder / "onnx").mkdir()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Hidden(model, inputs).eval(),
            tuple(example.values()),
            folder / "onnx/model.onnx",
            input_names=list(inputs),
            output_names=["last_hidden_state"],
            dynamic_axes=axes,
            dynamo=False,
        )
    return model


@pytest.mark.parametrize(("name", "limit"), [("Bert", 32), ("Roberta", 30)])
@pytest.mark.parametrize(("length", "side"), [(None, "left"), (24, "left"), (24, "right")])
def test_a_graph_that_takes_positions_scores_each_text_as_if_alone(bench, name, limit, length, side):
    model = save_transformer(bench.folder, name, ("input_ids", "attention_mask", "position_ids"), length)
    edit(bench.folder / "tokenizer_config.json", padding_side=side)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bench.folder)
    outputs = {each: {"tensor": "last_hidden_state", "apply": each} for each in ("cls_pool", "last_pool", "max_pool")}
    step = {"path": str(bench.folder / "onnx/model.onnx"), "text": {"column": "t"}}
    rows = bench.score({"t": TEXTS}, step | {"outputs": outputs | {"all": "last_hidden_state"}}).table.to_pylist()
    for text, row in zip(TEXTS, rows, strict=True):
        tokens = tokenizer(text, truncation=True, max_length=length or limit, return_tensors="pt")
        hidden = model(**tokens).last_hidden_state[0].detach().numpy()
        expected = {"cls_pool": hidden[0], "last_pool": hidden[-1], "max_pool": hidden.max(axis=0), "all": hidden}
        for column, value in expected.items():
            np.testing.assert_allclose(row[column], value, atol=2e-5)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_transformer(folder, "Bert")
    return folder


@pytest.fixture
def save_sentence_model(bench, bert):
    def save(*modules, **options):
        for module in modules:
            for weights in module.parameters():
                torch.nn.init.normal_(weights, std=0.4)
        transformer = st.Transformer(str(bert), max_seq_length=20)
        SentenceTransformer(modules=[transformer, *modules], **options).save(str(bench.folder), create_model_card=False)
        shutil.copy(bert / "onnx/model.onnx", bench.folder)

    return save


def assert_encodes_alike(bench, prompt=None, **model):
    expected = SentenceTransformer(str(bench.folder)).encode(TEXTS, prompt=prompt)
    table = bench.score({"t": TEXTS}, **{"text": {"column": "t"}} | model).table
    assert table.column_names == ["embedding"]
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, atol=2e-5)


def pooled(*apply):
    return {"embedding": {"tensor": "last_hidden_state", "apply": list(apply)}}


PROMPTS = {"prompts": {"query": "Ask, b ", "document": "c"}, "default_prompt_name": "query"}


@pytest.mark.parametrize("mode", [*st.Pooling.POOLING_MODES, ("max", "cls", "mean")], ids=str)
@pytest.mark.parametrize("include_prompt", [True, False])
def test_each_pooling_is_that_of_sentence_transformers(bench, save_sentence_model, mode, include_prompt):
    save_sentence_model(st.Pooling(16, mode, include_prompt), **PROMPTS)
    assert_encodes_alike(bench)


@pytest.mark.parametrize(
    "activation", ["Identity", "Tanh", "Sigmoid", "ReLU", "LeakyReLU", "ELU", "GELU", "Softplus", "SiLU"]
)
def test_each_activation_is_that_of_torch(bench, save_sentence_model, activation):
    save_sentence_model(st.Pooling(16), st.Dense(16, 5, activation_function=getattr(torch.nn, activation)()))
    assert_encodes_alike(bench)


def test_layers_follow_the_pooling_whether_or_not_the_job_names_it(bench, save_sentence_model):
    layers = [
        st.Dense(16, 16, use_residual=True),
        st.Dropout(),
        st.LayerNorm(16),
        st.Dense(16, 8, False, use_residual=True),
    ]
    on_tokens = st.Dense(16, 16, module_input_name="token_embeddings")
    save_sentence_model(on_tokens, st.Pooling(16, "cls"), *layers, st.Normalize(), truncate_dim=6)
    for outputs in (None, pooled("embed"), pooled("cls_pool")):
        assert_encodes_alike(bench, outputs=outputs)
    job = {"text": {"column": "t"}, "outputs": pooled("cls_pool")}
    assert corrections(bench, **job) == ["modules", "truncate_dim"]
    assert "cls pooling, Dense, LayerNorm, Dense, Normalize, the first 6 values" in bench.explain({"t": TEXTS}, **job)
    job["text"]["modules"] = False
    assert (len(bench.values({"t": TEXTS}, **job)[0]), corrections(bench, **job)) == (16, [])


def test_a_layers_weights_are_in_the_fingerprint(bench, save_sentence_model):
    def fingerprint():
        save_sentence_model(st.Pooling(16), st.Dense(16, 4))
        return bench.bind({"t": TEXTS}, text={"column": "t"}).fingerprint

    before, after = fingerprint(), fingerprint()
    assert [key for key in before if before[key] != after[key]] == ["modules"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_layer_may_be_saved_in_sixteen_bits(bench, save_sentence_model, dtype):
    save_sentence_model(st.Pooling(16), dense := st.Dense(16, 4))
    dense.to(dtype).save(str(bench.folder / "2_Dense"))
    assert_encodes_alike(bench)


def test_the_older_spellings_are_read(bench, save_sentence_model):
    save_sentence_model(st.Pooling(16))
    modes = {"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}
    (bench.folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 16, **modes}))
    (bench.folder / "sentence_bert_config.json").unlink()
    edit(bench.folder / "sentence_distilbert_config.json", max_seq_length=9, tokenizer_args={"truncation_side": "left"})
    assert_encodes_alike(bench)


def test_what_the_job_states_wins(bench, save_sentence_model):
    save_sentence_model(st.Pooling(16, "cls", include_prompt=False), st.Normalize(), **PROMPTS)
    for prefix in ("", "d e "):
        assert_encodes_alike(bench, prefix, text={"column": "t", "prefix": prefix})
    job = {"text": {"column": "t", "prefix": ""}, "outputs": pooled("mean_pool", "normalize")}
    assert corrections(bench, **job) == []
    mean = bench.values({"t": TEXTS}, **job)
    edit(bench.folder / "1_Pooling/config.json", pooling_mode="mean")
    np.testing.assert_allclose(mean, SentenceTransformer(str(bench.folder)).encode(TEXTS, prompt=""), atol=2e-5)


@pytest.mark.parametrize(
    ("modules", "apply"),
    [
        ([st.Pooling(16, "cls"), st.Normalize()], "[cls_pool, normalize]"),
        ([st.Pooling(16, "lasttoken")], "[last_pool]"),
        ([st.Pooling(16, "weightedmean")], "[embed]"),
        ([st.Pooling(16), st.Dense(16, 3)], "[embed]"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*length limit")
def test_init_drafts_the_models_embedding(bench, save_sentence_model, modules, apply):
    save_sentence_model(*modules, **PROMPTS)
    (bench.folder / "rows.jsonl").write_text('{"t": "a"}\n')
    draft = "\n".join(Draft(str(bench.folder / "model.onnx"), str(bench.folder / "rows.jsonl")).lines)
    (bench.folder / "job.yaml").write_text(draft)
    assert f"apply: {apply}" in draft
    found = Job.from_yaml(bench.folder / "job.yaml").score({"t": TEXTS})["embedding"].to_pylist()
    np.testing.assert_allclose(found, SentenceTransformer(str(bench.folder)).encode(TEXTS), atol=2e-5)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("2_Dense/config.json", {"activation_function": "mine.Tanh"}, "uses mine.Tanh"),
        ("2_Dense/model.safetensors", None, "no model.safetensors"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "no pooling mode 'median'"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "max"]}, "takes 16 values, not 32"),
        ("config_sentence_transformers.json", {"default_prompt_name": "other"}, "'other' is missing"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "a chat template"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"truncation": "only_first"}}}, "truncation"),
        ("tokenizer_config.json", {"truncation_side": "middle"}, "truncation_side is 'middle'"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(bench, save_sentence_model, file, changes, message):
    save_sentence_model(st.Pooling(16), st.Dense(16, 4))
    edit(bench.folder / file, **changes) if changes else (bench.folder / file).unlink()
    with pytest.raises(SpecError, match=message):
        bench.bind({"t": TEXTS}, text={"column": "t"})


def test_an_unknown_module_is_refused_only_where_it_would_count(bench, save_sentence_model):
    save_sentence_model(st.CNN(16, 4), st.Pooling(12))
    for outputs in (None, pooled("mean_pool")):
        with pytest.raises(SpecError, match="not supported: CNN"):
            bench.bind({"t": TEXTS}, text={"column": "t"}, outputs=outputs)
    assert np.shape(bench.values({"t": ["a"]}, text={"column": "t"}, outputs={"y": "last_hidden_state"})) == (1, 3, 16)


def test_a_published_model_gives_its_librarys_embeddings(tmp_path):
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    names = ["modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "config.json", "model.safetensors"]
    try:
        files = {
            name: hf_hub_download(repository, name) for name in (*names, "tokenizer.json", "tokenizer_config.json")
        }
        files["onnx/model.onnx"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model is neither cached nor within reach: {error}")
    for name, file in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(file)
    texts = [*TEXTS, "It goes on, and on. " * 60]
    job = Job(model={"path": tmp_path / "onnx/model.onnx", "text": {"column": "t"}})
    with pytest.warns(match="length limit"):
        found = job.score({"t": texts})["embedding"].to_pylist()
    np.testing.assert_allclose(found, SentenceTransformer(str(tmp_path)).encode(texts), atol=1e-5)
