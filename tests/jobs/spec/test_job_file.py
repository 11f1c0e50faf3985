import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from batchinfer.jobs import Job, SpecError
from batchinfer.jobs.spec.job_file import MAX_BYTES

from ..conftest import save_model

PATHS = "input: rows.csv\nmodel: m.onnx\noutput: scores/\n"
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("job").resolve()


@pytest.fixture(scope="module")
def load(folder):
    def load(text, *overrides):
        (folder / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Job.from_yaml(folder / "job.yaml", overrides).options

    return load


def test_short_forms_equal_long_forms_and_python_fields(load, folder, monkeypatch):
    monkeypatch.chdir(folder)
    options = load(PATHS)
    assert options == load("input: {path: [rows.csv]}\nsteps: [{path: m.onnx}]\noutput: {path: scores}\nrun:\n")
    assert options == Job(input=[Path("rows.csv")], model=Path("m.onnx"), output={"path": "scores"}).options
    assert options.output.path == str(folder / "scores")


def test_paths_start_at_the_file_and_uris_stay(load, folder):
    options = load("""
        input: [../a/*.csv, "s3://bucket/a//b", ~/rows]
        model:
          path: hf://owner/repository/model.onnx
          text: {column: path, tokenizer: tokenizer.json}
          image: {preprocessor: /etc/preprocessor.json}
          outputs: {a: {tensor: t, labels: labels.txt}, b: {tensor: t, labels: [x, y]}, labels: t}
        output: .
    """)
    (model,) = options.steps
    assert options.input.path == [str(folder.parent / "a/*.csv"), "s3://bucket/a//b", str(Path.home() / "rows")]
    assert (model.path, model.text.column) == ("hf://owner/repository/model.onnx", "path")
    assert model.text.tokenizer == str(folder / "tokenizer.json")
    assert model.image.preprocessor == "/etc/preprocessor.json"
    assert [column.labels for column in model.outputs.values()] == [str(folder / "labels.txt"), ["x", "y"], None]
    assert options.output.path == str(folder)


def test_names_stay_as_typed_and_python_arguments_get_types(load, folder):
    options = load("""
        input: 2024-01-31
        steps: [{python: "m:f", size: 010, on: no, scale: 1e-3, more: {flags: [true]}}]
        output: {path: out, keep: [001, 1.10, no, true]}
        run: {workers: 2, max_rejected: 5}
    """)
    assert options.input.path == [str(folder / "2024-01-31")]
    assert options.output.keep == ["001", "1.10", "no", "true"]
    assert options.steps[0].model_extra == {"size": 10, "on": "no", "scale": 1e-3, "more": {"flags": [True]}}
    assert (options.run.workers, options.run.max_rejected) == (2, 5)


def test_steps_share_keys_by_merging(load):
    first, second = load("input: a\noutput: b\nsteps: [&m {path: /a, device: cuda}, {path: /b, <<: *m}]").steps
    assert (first.path, second.path, second.device) == ("/a", "/b", "cuda")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(load, encoding):
    assert load(PATHS.replace("\n", "\r\n").encode(encoding)) == load(PATHS)


def test_no_break_spaces_from_a_web_page_are_spaces(load):
    assert load(PATHS.replace("input: ", "input:\n\xa0\xa0path:\xa0")) == load(PATHS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(
            PATHS + "run:\n  worker: 2", "line 5: unknown key 'run.worker'. Did you mean 'workers'?", id="typo"
        ),
        pytest.param(
            PATHS + "workers: 2", "line 4: unknown key 'workers'. Did you mean 'run.workers'?", id="misplaced"
        ),
        pytest.param("input: a\noutput: o\nsteps:\n- model: m", "Did you mean 'path'?", id="model-as-a-step"),
        pytest.param("input:\n  pth: a\nmodel: m\noutput: o", "line 2: unknown key 'input.pth'", id="typo-not-missing"),
        pytest.param(
            "input: a\noutput: o\nsteps:\n- path: m\n  outputs:\n    y: {tensor: t, aply: []}",
            "line 6: unknown key 'steps.0.outputs.y.aply'. Did you mean 'apply'?",
            id="typo-in-a-step",
        ),
        pytest.param(
            "input: a\noutput: o\nmodel:\n  path: m\n  outputs:\n    y: {tensor: t, apply: [sofmax]}",
            "line 6: model.outputs.y.apply.0 cannot be 'sofmax'. It should be 'mean_pool',",
            id="unknown-operation",
        ),
        pytest.param(PATHS + "model: n", "line 4: duplicate key 'model'", id="duplicate"),
        pytest.param(PATHS + "run: {workers: 0}", "line 4: run.workers cannot be '0'", id="out-of-range"),
        pytest.param(PATHS + "run: {max_rejected: few}", "run.max_rejected cannot be 'few'", id="not-a-share"),
        pytest.param(PATHS + "run: 4", "run cannot be '4'. It should be a mapping", id="not-a-section"),
        pytest.param(PATHS + "steps: [m]", "line 4: a job has either model or steps", id="model-and-steps"),
        pytest.param("input: a\noutput: o", "model is missing", id="no-model"),
        pytest.param("input: a\nmodel: m\noutput: {keep: id}", "line 3: output.path is missing", id="no-path"),
        pytest.param("input: a\nmodel: m\noutput: ''", "output.path cannot be empty", id="empty-path"),
        pytest.param("input: *.csv", "Put quotes round", id="bare-glob"),
        pytest.param("input:\n\tpath: a", "Indent with spaces", id="tab"),
        pytest.param("input: [a\nmodel: m", "line 2: invalid YAML", id="unclosed"),
        pytest.param("input: !!python/name:os.getcwd", "cannot have the tag", id="tag"),
        pytest.param("input: é".encode("cp1252"), "UTF-8", id="encoding"),
        pytest.param("", "is not a job file", id="empty"),
        pytest.param("#" * (MAX_BYTES + 1), "over 1 MiB", id="too-large"),
        pytest.param("[" * 100_000, "more than 32 deep", id="too-deep"),
        pytest.param("input: &a [*a]", "more than 32 deep", id="holds-itself"),
        pytest.param(ALIAS_BOMB, "over 100,000 values", id="aliases-multiply"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load(text)


def test_overrides_reach_into_short_forms_lists_and_absent_sections(load, folder):
    text = "input: [a]\nsteps: [{path: m, outputs: {y: t}}, {python: 'm:f'}]\noutput: out"
    overrides = ["input.format=csv", "output.keep=[id, 007]", "run.workers=3", "steps.1.size=4"]
    options = load(text, *overrides, "steps.0.outputs.y.apply=[softmax]", "steps.0.path=a=b")
    assert (options.input.path, options.input.format) == ([str(folder / "a")], "csv")
    assert (options.output.path, options.output.keep, options.run.workers) == (str(folder / "out"), ["id", "007"], 3)
    assert (options.steps[0].path, options.steps[0].outputs["y"].apply) == (str(folder / "a=b"), ["softmax"])
    assert options.steps[1].model_extra == {"size": 4}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("run.worker=2", "--set run.worker=2: unknown key 'run.worker'. Did you mean 'workers'?"),
        ("rum.workers=2", "--set rum.workers=2: unknown key 'rum'. Did you mean 'run'?"),
        ("run.workers", "write KEY=VALUE"),
        ("output.keep=[", "--set output.keep=[: invalid YAML"),
    ],
)
def test_a_bad_override_is_named(load, override, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        load(PATHS, override)


KEYS = st.sampled_from(
    [
        "input",
        "model",
        "steps",
        "output",
        "run",
        "path",
        "outputs",
        "text",
        "tensor",
        "apply",
        "labels",
        "python",
        "keep",
        "0",
        "<<",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.lists(KEYS, min_size=1, max_size=4), VALUES)
def test_any_document_gives_a_job_or_a_spec_error(load, fields, key, value):
    text = json.dumps({"input": "a", "model": "m", "output": "o"} | fields)
    try:
        outcome = load(text, f"{'.'.join(key)}={json.dumps(value)}").folder
    except SpecError as error:
        outcome = str(error)
    assert outcome.startswith(("/", "--set"))


@pytest.mark.parametrize(
    ("empty", "plain"),
    [
        ("run: {workers: , max_rejected: , hang_seconds: ~}", "run: {}"),
        ("output: {path: b, keep: }", "output: b"),
        ("input: {path: a, quoted: , types: {id: }}", "input: a"),
        ("model: {path: m, device: , plugins: , inputs: {x: }, constants: {c: }, text: }", "model: m"),
        ("model: {path: m, text: {column: t, max_length: }}", "model: {path: m, text: {column: t}}"),
        ("model: {path: m, image: {column: , mean: }}", "model: {path: m, image: {}}"),
        ("model: {path: m, outputs: {y: {tensor: t, apply: }, z: }}", "model: {path: m, outputs: {y: t, z: z}}"),
        ("steps: [{path: m, inputs: , image: {column: }}]", "model: {path: m, image: {}}"),
    ],
)
def test_an_empty_key_has_its_default(load, folder, monkeypatch, empty, plain):
    def job(line):
        lines = {"input": "input: a", "output": "output: b", "model": "model: m"}
        return "\n".join((lines | {line.partition(":")[0].replace("steps", "model"): line}).values())

    monkeypatch.chdir(folder)
    expected = load(job(plain))
    assert load(job(empty)) == expected
    assert Job(**YAML(typ="safe").load(job(empty))).options == expected


def test_an_empty_override_restores_the_default(load):
    assert load(PATHS + "run: {max_rejected: 3}", "run.max_rejected=", "model.device=null") == load(PATHS)


@pytest.mark.parametrize("override", ["input.where.day=", "input.where={day: null, shop: 1}"])
def test_an_empty_condition_does_not_choose_every_row(load, override):
    with pytest.raises(SpecError, match=r"input.where.day is empty.*\[null\]"):
        load(PATHS, override)


def test_a_python_step_keeps_its_empty_arguments(load):
    (step,) = load("input: a\noutput: b\nsteps: [{python: 'm:f', path: , more: {workers: }}]").steps
    assert step.model_extra == {"path": None, "more": {"workers": None}}


@pytest.mark.parametrize("override", ["run={workers:4}", "model={path: m, tolerance:0.1}", "input.types={id:int64}"])
def test_a_key_that_is_empty_for_want_of_a_space_is_refused(load, override):
    with pytest.raises(SpecError, match=r"\w:\w"):
        load(PATHS, override)


@pytest.mark.parametrize(
    ("kind", "typed", "expected"),
    [
        ("int64", "16_000", [16000] * 2),
        ("int64", "[0x1F, 0o17]", [31, 15]),
        ("int64", "[+010, 1e3]", [10, 1000]),
        ("int64", "9007199254740993", [9007199254740993] * 2),
        ("double", "[-.5, 2.5E-1]", [-0.5, 0.25]),
        ("double", "[-.inf, 1.]", [float("-inf"), 1]),
        ("bool", "[True, no]", [True, False]),
        ("string", "[007, true]", ["007", "true"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*finite")
def test_a_constant_is_read_as_its_input_needs(tmp_path, kind, typed, expected):
    graph = f"""g (float[N, 2] x, {kind}[2] c) => ({kind}[N, 2] y) {{ shape = Shape(x)  y = Expand(c, shape) }}"""
    save_model(tmp_path / "m.onnx", graph)
    (tmp_path / "job.yaml").write_text(f"input: a\noutput: b\nmodel: {{path: m.onnx, constants: {{c: {typed}}}}}")
    assert Job.from_yaml(tmp_path / "job.yaml").score({"x": [[1.0, 2.0]]})["y"].to_pylist() == [expected]
