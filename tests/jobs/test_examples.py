from pathlib import Path

import pytest

from batchinfer.jobs import Job
from batchinfer.pipeline.options import JobOptions, Options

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
    keys = {name for section in Options.__subclasses__() if section is not JobOptions for name in section.model_fields}
    assert {key for key in keys if f"`{key}" not in manual} == set()
