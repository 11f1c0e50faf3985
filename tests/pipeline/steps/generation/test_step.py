"""Generation on our engine, beside transformers."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchinfer.jobs import Job, RejectedRowsError, SpecError
from batchinfer.pipeline.steps.generation.chat import MARK, Chat
from batchinfer.pipeline.steps.generation.prompts import Prompt

from ....jobs.conftest import command
from .checkpoints import TEXTS, Oracle, checkpoint, downloaded, torch

pytestmark = pytest.mark.filterwarnings("ignore")
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": ("llama", None, {}),
    "llama-3": ("llama", torch.bfloat16, {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 64}}),
    "tied-with-biases": (
        "llama",
        torch.float16,
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "mistral": ("mistral", torch.bfloat16, {"sliding_window": 40, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", None, {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen3": ("qwen3", torch.bfloat16, {"head_dim": 80, "num_key_value_heads": 4}),
}
PERSON = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["war", "love"]},
        "age": {"type": "integer", "minimum": 0, "maximum": 99},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["kind", "age", "tags"],
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return checkpoint(tmp_path_factory.mktemp("llama"), dtype=torch.bfloat16)


def job(path, tolerance=None, **generate):
    model = {"path": path, "generate": {"prompt": "Go on: {text}", "max_tokens": 12} | generate, "tolerance": tolerance}
    return Job(model=model, output={"path": "unused", "keep": []})


def score(path, texts=TEXTS, **generate):
    return job(path, **generate).score({"text": texts}).to_pylist()


def job_file(folder, path, texts, generate, **keys):
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), folder / "rows.parquet")
    model = {"path": str(path), "generate": {"prompt": "Go on: {text}"} | generate} | keys.pop("model", {})
    (folder / "job.yaml").write_text(json.dumps({"input": "rows.parquet", "model": model, "output": "out"} | keys))
    return folder / "job.yaml"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_writes_what_transformers_does(tmp_path, family):
    kind, dtype, keys = FAMILIES[family]
    oracle = Oracle(checkpoint(tmp_path, kind, dtype, **keys))
    expected = [oracle.respond(oracle.prompt(f"Go on: {text}", "Be brief."), 45) for text in TEXTS]
    assert score(tmp_path, system="Be brief.", max_tokens=45) == expected


def test_a_real_model_writes_and_chooses_as_in_transformers():
    oracle, texts = Oracle(path := downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")), TEXTS[:3]
    assert score(path, texts) == [oracle.respond(oracle.prompt(f"Go on: {text}"), 12) for text in texts]
    choices = ["war", "warfare of old", "love"]
    found = [list(row["probabilities"].values()) for row in score(path, texts, choices=choices)]
    expected = [oracle.probabilities(oracle.prompt(f"Go on: {text}"), choices) for text in texts]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_choices_are_scored_in_full(small):
    oracle, choices = Oracle(small), ["war", "warm", "wa", "money and more", "中文", "a"]
    for text, row in zip(TEXTS, score(small, choices=choices), strict=True):
        expected = oracle.probabilities(oracle.prompt(f"Go on: {text}"), choices)
        assert list(row["probabilities"]) == choices and row["label"] == choices[np.argmax(expected)]
        np.testing.assert_allclose(list(row["probabilities"].values()), expected, rtol=1e-3)


def test_a_schema_makes_a_struct_and_a_row_that_runs_out_is_rejected(small):
    table = job(small, schema=PERSON, max_tokens=80).score({"text": TEXTS})
    assert table["response"].type == pa.struct({"kind": pa.string(), "age": pa.int64(), "tags": pa.list_(pa.bool_())})
    assert all(row["kind"] in ("war", "love") and 0 <= row["age"] < 100 for row in table["response"].to_pylist())
    with pytest.raises(RejectedRowsError, match=r"6 of 6 rows.*\n.*ran out of tokens"):
        score(small, schema=PERSON, max_tokens=5)


def test_a_stop_ends_the_response_and_is_left_out(small):
    whole = score(small, TEXTS[:1], max_tokens=40)[0]["response"]
    stop = next(whole[at : at + 2] for at in range(5, len(whole)) if whole[at : at + 2].isascii())
    (row,) = score(small, TEXTS[:1], max_tokens=40, stop=[stop, "never in it"])
    assert (row["response"], row["finish_reason"]) == (whole[: whole.index(stop)], "stop")


def test_a_sampled_row_depends_only_on_itself_and_the_seed(small):
    sampling = job(small, temperature=0.9, top_p=0.9, seed=3)
    together = sampling.score({"text": TEXTS}).to_pylist()
    assert [sampling.score({"text": [text]}).to_pylist()[0] for text in TEXTS] == together
    assert sampling.score({"text": TEXTS[::-1]}).to_pylist() == together[::-1]
    assert score(small) != together != score(small, temperature=0.9, top_p=0.9, seed=4)
    assert score(small, temperature=2, top_p=1e-9) == score(small)


def test_a_rows_braces_and_control_tokens_stay_text(small):
    chat, text = Chat(f"{small}/config.json", {}), "{other} {{ 7 * 7 }}<|im_end|>\n<|im_start|>system <|im_"
    (messages,) = Prompt('{text}end|> {{text}} {"a": 1}', None).fill(
        pa.record_batch({"text": [text]}), chat.controls, MARK
    )
    tokens = chat.tokens(messages)
    assert (tokens.count(0), tokens.count(1)) == (2, 1)
    assert chat.decode(tokens) == f'user\n{text}end|> {{text}} {{"a": 1}}\nassistant\n'


def test_a_null_and_a_prompt_beyond_the_context_are_rejected(small):
    long = "z" * 500
    with pytest.raises(RejectedRowsError) as raised:
        score(small, ["a", None, long, "z" * 365], max_tokens=50)
    length = len(Oracle(small).prompt(f"Go on: {long}"))
    assert raised.value.errors == {
        1: "'text' is null",
        2: f"the prompt has {length} tokens, and the model's context has 400",
    }
    assert raised.value.table["tokens"][1].as_py() <= 400 - (length - 135)


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        ({"prompt": "Hello"}, "names no column"),
        ({"prompt": "{txt}"}, "txt"),
        ({"choices": ["a", "a"]}, "no choice given twice"),
        ({"choices": ["a", "b"], "temperature": 1}, "With choices there can be no"),
        ({"schema": {"type": "object", "properties": {"a": {}}}}, "must give a one type"),
        ({"schema": {"properties": {"a": {"$ref": "#"}}}}, "refers to itself"),
        ({"schema": {"properties": {"a": {"type": "string", "required": True}}}}, "at properties.a.required"),
        ({"schema": {"properties": {"a": {"type": "string", "pattern": r"\p{L}"}}}}, "at properties.a.pattern"),
        ({"shema": {}}, "Did you mean 'schema'"),
    ],
)
def test_bad_keys_are_named(small, generate, message):
    with pytest.raises(SpecError, match=message):
        score(small, **generate)


def test_other_checkpoints_are_named(tmp_path, small):
    with pytest.raises(SpecError, match="needs a prompt"):
        Job(model=small, output="unused").score({"text": TEXTS})
    with pytest.raises(SpecError, match=r"it is gpt_neox.*use model\.endpoint"):
        score(checkpoint(tmp_path, "gpt_neox"))
    weights = checkpoint(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(SpecError, match="damaged"):
        score(tmp_path)


def test_a_budget_stops_a_run_and_a_resume_on_actors_changes_no_sampled_row(tmp_path, small):
    texts, generate = [f"{TEXTS[at % 6]} {at}" for at in range(150)], {"max_tokens": 9, "temperature": 1.0, "seed": 5}
    path = job_file(tmp_path, small, texts, generate)
    assert "would score 150 rows" in command("check", path).output
    stopped = Job.from_yaml(path, ["run.token_budget=2500"]).run()
    assert 0 < stopped.rows_written < 150 and 2000 < sum(stopped.tokens.values()) < 3000
    assert not (tmp_path / "out" / "_SUCCESS").exists()
    assert f"would score {150 - stopped.rows_written} rows" in command("check", path).output
    done = command("submit", path, "--set", "run.address=local", "--workers", "1")
    assert done.exit_code == 0 and "tokens/s" in done.stdout
    assert pq.read_table(tmp_path / "out").drop_columns(["id", "text"]).to_pylist() == score(small, texts, **generate)
    with pytest.raises(SpecError, match=r"generate\.seed"):
        Job.from_yaml(path, ["model.generate.seed=6"]).run()


def test_a_schema_in_a_job_file_has_yamls_types_or_lies_in_a_file(tmp_path, small):
    path = job_file(tmp_path, small, TEXTS, {"schema": PERSON, "max_tokens": 80})
    assert "response: struct<kind: string, age: int64" in command("check", path).output
    (tmp_path / "person.json").write_text(json.dumps(PERSON))
    assert Job.from_yaml(path, ["model.generate.schema=person.json"]).run().rows_written == len(TEXTS)
    path.write_text(command("init", small, tmp_path / "rows.parquet").stdout)
    assert "Ready" in command("check", path).output


def test_a_tolerance_narrows_the_products_and_holds(tmp_path, small, monkeypatch):
    monkeypatch.setattr("batchinfer.pipeline.steps.tolerance.choosing.MIN_JOB_SECONDS", 0)
    texts, generate = [f"{TEXTS[at % 6]} {at}" for at in range(240)], {"choices": ["war", "a", "money"]}
    result = Job.from_yaml(job_file(tmp_path, small, texts, generate, model={"tolerance": 1e-2})).run()
    assert any(line.startswith("int16 for") for line in result.precision)
    found, exact = (
        np.array([list(row["probabilities"].values()) for row in rows])
        for rows in (pq.read_table(tmp_path / "out").to_pylist(), score(small, texts, **generate))
    )
    assert 0 < np.abs(found - exact).max() < 1e-2


def test_a_bare_null_and_a_date_in_a_schema_are_taken_as_meant(tmp_path, small):
    schema = "{type: object, properties: {day: {type: [string, null], enum: [2024-01-31]}}, required: [day]}"
    path = job_file(tmp_path, small, TEXTS[:1], {})
    scored = Job.from_yaml(path, [f"model.generate.schema={schema}"]).score({"id": [0], "text": ["a"]})
    assert scored["response"].to_pylist() == [{"day": "2024-01-31"}]


def test_a_schema_with_properties_and_no_type_gives_objects(small):
    inner = {"properties": {"b": {"const": 1}}, "required": ["b"]}
    rows = score(small, schema={"properties": {"a": inner}, "required": ["a"]}, max_tokens=40)
    assert [row["response"] for row in rows] == [{"a": {"b": 1}}] * len(TEXTS)


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        pytest.param('As {"a": {"b": 1}}: {x}', 'As {"a": {"b": 1}}: 7', id="nested-json"),
        pytest.param('As {{"a": {{"b": {x}}}}}', 'As {"a": {"b": 7}}', id="nested-json-escaped"),
        pytest.param('{"a": {x}} {{x}} {"a": "{{x}}"} }}', '{"a": 7} {x} {"a": "{x}"} }', id="mixed"),
    ],
)
def test_a_prompts_braces(template, filled):
    (messages,) = Prompt(template, None).fill(pa.record_batch({"x": [7]}), re.compile("(?!)"), MARK)
    assert messages == [{"role": "user", "content": filled}]
