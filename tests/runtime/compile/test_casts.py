"""NaN is no category and no index, on any CPU. `make test-arm` runs these where the CPU would make it 0."""

import numpy as np
import pytest

from batchinfer.runtime import Engine, RunError, Target, load_graph, prepare

from ..harness import model_from, ops_of

both_ways = pytest.mark.parametrize("optimize", [True, False], ids=["rewritten", "plain"])
X = np.float32([[0], [np.nan], [1]])


def run(body, optimize, **weights):
    model = model_from(f"g (float[n, 1] x) => (float[] y) {{ {body} }}", **weights)
    return Engine(prepare(load_graph(model), optimize=optimize)).run({"x": X})["y"]


@both_ways
@pytest.mark.parametrize("before", ["Identity", "Cast<to = 6>", "Cast<to = 7>"])
def test_nan_is_no_category(before, optimize):
    body = f"i = {before}(x)  j = Cast<to = {1 if before == 'Identity' else 7}>(i)"
    y = run(f"{body}  y = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 1]>(j)", optimize)
    assert y.tolist() == [[[1, 0]], [[0, 0]], [[0, 1]]]


@both_ways
def test_nan_is_no_index(optimize):
    with pytest.raises(RunError):
        run("i = Cast<to = 7>(x)  y = Gather(table, i)", optimize, table=np.float32([5, 6]))


@pytest.mark.parametrize(("triple", "is_guarded"), [("aarch64-unknown-linux-gnu", True), ("x86_64-linux-gnu", False)])
def test_only_other_cpus_than_x86_need_a_guard(triple, is_guarded):
    model = model_from("g (float[n] x) => (int64[n] y) { y = Cast<to = 7>(x) }")
    ops = ops_of(model, target=Target(triple, frozenset()), optimize=False, delegate=False)
    assert ops == ["IsNaN", "Where"] * is_guarded + ["Cast"]
