"""Images on a real MinIO, named by a column or as the input folder."""

import io
import threading

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from batchinfer.pipeline.errors import JobError
from batchinfer.pipeline.options import JobOptions
from batchinfer.pipeline.schedule import scheduler
from batchinfer.pipeline.sources.formats.files import without_path
from batchinfer.pipeline.steps.model.step import ModelOptions
from batchinfer.pipeline.storage import buckets
from batchinfer.pipeline.storage.locations import Location, read_objects

from ..harness import FakePool, parts, rejected_rows, rows, submit
from ..s3 import CUT, put

SHADES = range(40)
MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    g (uint8[N, 1, 1, 1] x) => (uint8[N, 1] shade) { shade = Flatten(x) }"""


@pytest.fixture(params=["column", "folder"])
def job(request, s3_bucket, tmp_path):
    """Gives each image's shade of grey, and keeps no path."""
    uris = [f"{s3_bucket}/secret/{shade:02}.png" for shade in SHADES]
    for shade, uri in zip(SHADES, uris, strict=True):
        Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
        put(uri, file.getvalue())
    pq.write_table(pa.table({"image": uris}), tmp_path / "in.parquet")
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    return JobOptions(
        input={"path": str(tmp_path / "in.parquet") if request.param == "column" else f"{s3_bucket}/secret"},
        steps=[ModelOptions(path=str(tmp_path / "model.onnx"), image={})],
        output={"path": str(tmp_path / "out"), "keep": ["_row"]},
        run={"max_rejected": 5},
        folder=str(tmp_path),
    )


def shades(folder):
    return [row["shade"] for row in rows(parts(folder))]


def test_images_are_fetched_together(job, s3_proxy, tmp_path):
    """One is held back until a later one has been asked for."""
    later, waits = threading.Event(), []

    def hold(request):
        if request.command != "GET" or request.headers["Range"]:  # the job only stamps the file
            return
        if request.path.endswith("/31.png"):
            later.set()
        if request.path.endswith("/28.png"):
            waits.append(later.wait(20))

    s3_proxy.fault = hold
    submit(job, FakePool(workers=1))
    assert (shades(tmp_path), set(waits)) == (list(SHADES), {True})


def test_an_objects_own_fault_rejects_only_its_row(job, s3_proxy, tmp_path):
    faults = {"03.png": (403, "AccessDenied"), "10.png": (403, "InvalidObjectState"), "39.png": (404, "NoSuchKey")}
    s3_proxy.fault = lambda request: faults.get(request.path[-6:])
    submit(job, FakePool(workers=1))
    assert shades(tmp_path) == [shade for shade in SHADES if shade not in (3, 10, 39)]
    assert [row["_error"].partition(": ")[2] for row in rejected_rows(tmp_path)] == [
        "access is denied (AccessDenied)",
        "access is denied (InvalidObjectState)",
        "there is no such object",
    ]


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (400, "ExpiredToken"), (403, "InvalidAccessKeyId"), CUT], ids=str)
def test_an_outage_stops_the_job_and_rejects_nothing(job, s3_proxy, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(buckets, "ATTEMPTS", 1)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0)
    s3_proxy.fault = lambda request: fault if request.path.endswith("/20.png") else None
    with pytest.raises(JobError):
        submit(job, FakePool(workers=1))
    s3_proxy.fault = lambda request: None
    submit(job, FakePool(workers=1))
    assert (shades(tmp_path), rejected_rows(tmp_path)) == (list(SHADES), [])


def test_a_key_that_the_store_cannot_take_is_not_quoted(s3_bucket):
    locations = [Location.parse(f"{s3_bucket}/{key}") for key in ("secret//a", "secret/../a", "secret" * 300)]
    assert not any("secret" in without_path(error) for error in read_objects(locations, 10))
