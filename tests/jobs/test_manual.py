"""The examples in the README and docs/ work, and the generated pages are current.

Examples run beside `job.yaml`, `data/`, `configs/` and a `model.onnx` from `x` [N, 2] through `hidden` to `y`.
Python examples also find an array `x` and a pandas `frame`.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer.main
from ruamel.yaml import YAML

from batchinfer.jobs.cli import app
from batchinfer.jobs.spec.job_file import load_job
from batchinfer.jobs.spec.schema import job_schema

from .conftest import ROOT, command, save_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOB = {"input": "data/", "model": "model.onnx", "output": "scores/"}
PRELUDE = "import numpy, pandas; frame = pandas.read_parquet('data'); x = numpy.ones((4, 2), numpy.float32)"
SCHEMA = jsonschema.Draft202012Validator(json.loads(job_schema()))


def examples(language):
    found = {page.name: re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M) for page in PAGES}
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.fixture
def workplace(tmp_path, monkeypatch, configs):
    monkeypatch.chdir(tmp_path)
    graph = "g (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {1, 2}> { hidden = Relu(x) y = MatMul(hidden, w) }"
    save_model("model.onnx", graph)
    Path("data").mkdir()
    x = pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"id": [0, 1], "x": x, "f0": [1.0, 3.0], "f1": [2.0, 4.0]}), "data/rows.parquet")
    Path("job.yaml").write_text(json.dumps(JOB))
    Path("configs").symlink_to(configs)


@pytest.mark.parametrize("blocks", examples("python"))
def test_a_pages_python_runs_from_top_to_bottom(workplace, blocks):
    Path("example.py").write_text("\n".join([PRELUDE, *blocks]))
    done = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("blocks", examples("sh"))
def test_a_pages_commands_run(workplace, blocks):
    """A command on a file that we do not have here has only its options checked."""
    for line in re.findall(r"^(?:\S*/)?batchinfer (.*)", "".join(blocks).replace("\\\n", " "), re.M):
        line, _, redirection = line.partition(" > ")
        name, *arguments = shlex.split(line, comments=True)
        typer.main.get_command(app).commands[name].make_context(name, list(arguments))
        if all(Path(file).exists() for file in arguments[:1]):
            done = command(name, *arguments)
            assert done.exit_code == 0, done.output
            if redirection:
                Path(redirection.split()[0]).write_text(done.stdout)


@pytest.mark.parametrize("blocks", examples("yaml"))
def test_a_pages_job_files_are_valid(tmp_path, blocks):
    for fields in (YAML(typ="safe").load(block) for block in blocks if "apiVersion" not in block):
        job = {name: value for name, value in (JOB | fields).items() if not (name == "model" and "steps" in fields)}
        SCHEMA.validate(job)
        (tmp_path / "job.yaml").write_text(json.dumps(job, default=str))
        assert load_job(tmp_path / "job.yaml").steps


@pytest.mark.parametrize("file", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda file: file.name)
def test_the_schema_accepts_the_example_jobs(file):
    assert SCHEMA.is_valid(YAML(typ="safe").load(file))


@pytest.mark.parametrize(
    "change",
    [{"ouput": "x"}, {"run": {"workers": 0}}, {"model": {"path": "m", "txt": {}}}, {"steps": ["m"]}, {"input": {}}],
    ids=str,
)
def test_the_schema_refuses_what_a_job_does(change):
    assert SCHEMA.is_valid(JOB) and not SCHEMA.is_valid(JOB | change)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_generated_pages_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "generate.py", tmp_path], check=True)
    made = {file.name: file.read_text() for file in tmp_path.iterdir()}
    assert made and made == {name: (ROOT / "docs" / name).read_text() for name in made}, "run `make docs`"
