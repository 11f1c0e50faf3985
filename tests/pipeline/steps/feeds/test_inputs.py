import numpy as np
import pyarrow as pa
import pytest

from batchinfer.pipeline.errors import SpecError


@pytest.mark.parametrize(
    ("declared", "cells"),
    [
        pytest.param("float[N, 1]", [None, 1.0], id="number"),
        pytest.param("int64[N]", ["many", None], id="text-that-is-no-number"),
        pytest.param("string[N, 1]", ["a", None], id="string"),
        pytest.param("float[N, L]", [None, [1.0, None]], id="list"),
    ],
)
@pytest.mark.parametrize("after_python", [False, True])
def test_an_input_that_the_graph_never_reads_rejects_no_row(bench, declared, cells, after_python):
    path = bench.save(f"g (float[N] x, {declared} spare) => (float[N] y) {{ y = Neg(x) }}")
    steps = [{"python": lambda batch: batch}] * after_python + [{"path": path}]
    assert bench.values({"x": [1.0, 2.0], "spare": cells}, *steps) == [-1, -2]


def test_which_inputs_count_depends_on_the_outputs(bench):
    bench.save("""g (float[N] x, float[N, 3, 2, 2] pixels) => (float[N] y, float[N, 12] z) {
        y = Neg(x)  z = Flatten(pixels) }""")
    rows = {"x": [1.0, None], "image": pa.nulls(2, pa.binary())}
    assert list(bench.score(rows, image={}).errors) == [0, 1]
    assert list(bench.score(rows, image={}, outputs={"y": "y"}).errors) == [1]
    assert "pixels_uint8: no output depends on it" in bench.explain(rows, image={}, outputs={"y": "y"})
    with pytest.raises(SpecError, match="no column 'image'"):
        bench.bind({"x": [1.0]}, image={}, outputs={"y": "y"})


def test_an_input_that_only_a_branch_or_the_pooling_reads_is_fed(bench):
    bench.save(
        """g (float[N, L, 1] x, int64[N, L] attention_mask) => (float[N, L, 1] y) { y = If(yes) <
        then_branch = t () => (float[N, L, 1] p) { p = Neg(x) }, else_branch = e () => (float[N, L, 1] q) { q = Abs(x) }
        > }""",
        yes=np.array(True),
    )
    rows = {"x": [[1.0, 3.0, 100.0]], "attention_mask": [[1, 1, 0]]}
    assert np.ravel(bench.values(rows, outputs={"y": {"tensor": "y", "apply": "mean_pool"}})).tolist() == [-2]
