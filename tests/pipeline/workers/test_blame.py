"""Whatever kind of exception a row causes in a step, it is that row that is rejected, and the job goes on."""

import io
import sys

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ..harness import job, rejected_rows, submit, written_ids

BAD = 5


def one_bad(good, bad, type_=None):
    return pa.array([bad if row == BAD else good for row in range(9)], type_)


def png(width, height):
    Image.new("RGB", (width, height)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def assert_only_it_is_rejected(folder, column, step):
    (folder / "in").mkdir()
    pq.write_table(pa.table({"id": range(9), "x": column}), folder / "in" / "rows.parquet")
    submit(job(folder, step, run={"max_rejected": 1}))
    assert [row["id"] for row in rejected_rows(folder)] == [BAD]
    assert written_ids(folder) == [row for row in range(9) if row != BAD]


NUMBER = "g (int64[N] x) => (int64[N] y)"
IMAGE = "g (float[N, 3, H, W] x) => (float[N, 3, ?, ?] y) { y = MaxPool<kernel_shape = [3, 3]>(x) }"
TEXT = "g (string[N] x) => (float[N] y) { y = Cast<to = 1>(x) }"
LABELLED = {"outputs": {"y": {"tensor": "y", "labels": ["a", "b"]}}}


@pytest.mark.parametrize(
    ("graph", "column", "keys"),
    [
        pytest.param(NUMBER + "<int64[2] t = {4, 5}> { y = Gather(t, x) }", one_bad(1, 2), {}, id="index"),
        pytest.param(NUMBER + "{ y = Identity(x) }", one_bad(1, 2), LABELLED, id="no-label"),
        pytest.param(NUMBER + "{ y = Identity(x) }", one_bad(1, -1), LABELLED, id="negative"),
        pytest.param(NUMBER + "{ y = Neg(x) }", one_bad(1, 2**63, pa.uint64()), {}, id="too-large"),
        pytest.param(NUMBER + "{ y = Neg(x) }", one_bad(1.0, np.inf), {}, id="infinite"),
        pytest.param("g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }", one_bad([1, 2], [1]), {}, id="short-list"),
        pytest.param(
            "g (float[N, A, B] x) => (float[N, A, B] y) { y = Neg(x) }",
            one_bad([[1], [2]], [[1], [2, 3]]),
            {},
            id="ragged",
        ),
        pytest.param(TEXT, one_bad("1", "one"), {}, id="no-number"),
        pytest.param(TEXT, one_bad(b"1", b"\xff"), {}, id="no-utf8"),
        pytest.param(IMAGE, one_bad(png(4, 4), png(4, 4)[:40]), {"image": {"column": "x"}}, id="cut-image"),
        pytest.param(IMAGE, one_bad(png(4, 4), png(1, 1)), {"image": {"column": "x"}}, id="tiny-image"),
    ],
)
def test_in_a_model(tmp_path, graph, column, keys):
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + graph), tmp_path / "model.onnx")
    assert_only_it_is_rejected(tmp_path, column, {"path": str(tmp_path / "model.onnx"), **keys})


@pytest.mark.parametrize(
    "fail",
    [
        pytest.param(sys.exit, id="exits"),
        pytest.param(lambda: next(iter(())), id="stop-iteration"),
        pytest.param(lambda: Image.open(io.BytesIO(b"no image")), id="os-error-with-no-number"),
        pytest.param(lambda: 2**64, id="arrow-cannot-hold-it"),
        pytest.param(object, id="arrow-does-not-know-it"),
    ],
)
def test_in_a_python_step(tmp_path, fail):
    def step(batch):
        return {"y": [fail() if each else 0 for each in batch["x"].to_pylist()]}

    assert_only_it_is_rejected(tmp_path, one_bad(False, True), {"python": step})
