import math

import pyarrow as pa
import pytest

from batchinfer.pipeline.steps.tolerance.difference import compare

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("found", "expected", "errors"),
    [
        pytest.param(["a", "b"], ["a", "c"], [0, INF], id="labels"),
        pytest.param([1, 2], ["1", "3"], [0, INF], id="whole-numbers-as-text"),
        pytest.param([1.0, 1.5], ["1", "1"], [0, 0.5], id="floats-as-text"),
        pytest.param([[3.0, 4.0], [3.0, 5.0]], [[3, 4], [3, 4]], [0, 0.2], id="relative-to-the-norm"),
        pytest.param([{"a": 1e-9, "b": 1.0}], [{"b": 1.0, "a": 0.0}], [1e-9], id="fields-share-a-norm"),
        pytest.param([NAN, NAN, INF, INF], [NAN, 1.0, INF, 1.0], [0, INF, 0, INF], id="not-finite"),
        pytest.param([[{"label": "a", "p": 1.0}]], [[{"label": "b", "p": 1.0}]], [INF], id="top-k"),
    ],
)
def test_each_row_gets_its_error(found, expected, errors):
    assert compare(pa.array(found), pa.array(expected)).errors().tolist() == pytest.approx(errors)


@pytest.mark.parametrize(("found", "expected"), [([1.0], ["one"]), ([[1.0, 2.0]], [1.0]), ([{"a": 1}], [{"b": 1}])])
def test_different_kinds_are_not_compared(found, expected):
    assert compare(pa.array(found), pa.array(expected)) is None
