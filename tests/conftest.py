import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from batchinfer.runtime.operators import plugins

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests load ONNX Runtime themselves, as the oracle
os.environ["BATCHINFER_RAISE_CRASHES"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["BATCHINFER_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder / "prepared"


@pytest.fixture(autouse=True)
def empty_cache(cache, monkeypatch):
    """Each test begins with none, and may use it whatever operators the tests before it have defined."""
    shutil.rmtree(cache, ignore_errors=True)
    monkeypatch.setattr(plugins, "_is_extended", False)


@pytest.fixture(scope="session")
def shared_data():
    """Public files and models, which are kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not in ../shared/data")
    return folder
