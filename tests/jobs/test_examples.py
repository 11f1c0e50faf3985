import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_digits

from batchinfer.jobs import Job
from batchinfer.pipeline.keys import Options
from batchinfer.pipeline.options import JobOptions
from batchinfer.pipeline.steps import step_kinds

from .conftest import ROOT, command


@pytest.mark.parametrize("name", ["quickstart", "tabular", "image-classification", "chained-steps", "cluster"])
def test_an_example_scores_as_onnx_runtime_does(configs, name):
    done = command("check", configs / f"{name}.yaml")
    assert done.exit_code == 0 and "Ready:" in done.stdout and "differs" not in done.stdout


def test_the_example_that_downloads_its_model_is_valid(configs):
    (path,) = Job.from_yaml(configs / "text-embedding.yaml").options.input.path
    assert Path(path).is_file()


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs" / "job-file.md").read_text()
    sections = [*Options.__subclasses__(), *step_kinds()]
    keys = {name for section in sections if section is not JobOptions for name in section.model_fields}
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
