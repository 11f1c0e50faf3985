import runpy
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from batchinfer.jobs.cli import app

ROOT = Path(__file__).parents[2]
JOB = """\
input: rows.parquet
model:
  path: model.onnx
  inputs: {x: [a, b]}
output: {path: scores, keep: [id]}
run: {workers: 1}
"""


def save_model(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}'), path)


def rows(count=100):
    return pa.table({"id": range(count), "a": [float(i) for i in range(count)], "b": [0.5] * count})


def command(*arguments):
    """Run a command in this process, and let its exceptions out."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a job.yaml that scores y = a + 2b, which is id + 1."""
    graph = "g (float[N, 2] x) => (float[N, 1] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }"
    save_model(tmp_path / "model.onnx", graph)
    pq.write_table(rows(), tmp_path / "rows.parquet")
    (tmp_path / "job.yaml").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def configs(tmp_path_factory):
    """A copy of configs/, with its models and data."""
    folder = tmp_path_factory.mktemp("examples") / "configs"
    shutil.copytree(ROOT / "configs", folder, ignore=shutil.ignore_patterns("data", "output"))
    with patch.object(sys, "argv", ["make_examples.py", str(folder / "data")]):
        runpy.run_path(str(folder / "make_examples.py"), run_name="__main__")
    return folder
