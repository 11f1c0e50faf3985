import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_digits

from batchinfer.pipeline.keys import Options
from batchinfer.pipeline.options import JobOptions
from batchinfer.pipeline.steps import step_kinds

from .conftest import ROOT, command

OFFLINE = ["quickstart", "tabular", "image-classification", "chained-steps", "cluster", "booster", "scikit-learn"]
LARGE = [pytest.param(name, marks=pytest.mark.large) for name in ("text-classification", "entities", "detection")]


@pytest.mark.parametrize(
    "name", [*OFFLINE, "nightly", "python-model", "text-embedding", "reranking", "summaries", "labels", *LARGE]
)
def test_an_example_is_ready_and_proven(configs, name):
    if name == "detection":
        pytest.importorskip("timm")
    done = command("check", configs / f"{name}.yaml")
    if "Cannot fetch hf://" in done.output:
        pytest.skip("the hub cannot be reached")
    assert done.exit_code == 0 and "Ready:" in done.stdout and "differs" not in done.stdout


@pytest.mark.parametrize("name", ["lightgbm.txt", "xgboost.json", "catboost.cbm", "sklearn.joblib", "mlflow"])
def test_a_librarys_own_file_is_drafted_checked_and_inspected(configs, tmp_path, name):
    model = configs / "data" / name
    (tmp_path / "job.yaml").write_text(command("init", model, configs / "data/tumours.csv").stdout)
    assert "on our own engine" in command("check", tmp_path / "job.yaml").stdout
    described = command("inspect", model, "--verify", "--profile")
    assert described.exit_code == 0 and "writes: prediction, probabilities" in described.stdout


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs" / "job-file.md").read_text()
    sections = [*Options.__subclasses__(), *step_kinds()]
    keys = {name.rstrip("_") for section in sections if section is not JobOptions for name in section.model_fields}
    assert {key for key in keys if f"`{key}" not in manual} == set()


def test_the_plugin_example_runs_its_operator_and_kernel_on_actors(configs):
    command_line = [sys.executable, "-c", "from batchinfer.jobs.cli import main; main()"]
    subprocess.run([*command_line, "submit", configs / "extending.yaml", "--workers", "1"], check=True)
    table = pq.read_table(configs / "output" / "extending")
    pixels, digits = load_digits(return_X_y=True)
    expected = np.square(pixels[:, None] - [pixels[digits == digit].mean(axis=0) for digit in range(10)]).sum(axis=-1)
    np.testing.assert_allclose(table["distances"].to_pylist(), expected, rtol=1e-5)
    inspecting = [*command_line, "inspect", "data/nearest.onnx", "--plugin", "my_kernels"]
    assert b"DistancesByProduct" in subprocess.check_output(inspecting, cwd=configs)
