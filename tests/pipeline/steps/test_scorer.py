import pyarrow as pa

from batchinfer.pipeline.rows import Rows


def test_text_that_is_taken_as_two_types_keeps_its_decimal_mark(bench):
    bench.save("g (float[N] a, double[N] b) => (float[N] y, double[N] z) { y = Neg(a) z = Neg(b) }")
    columns = pa.record_batch({"v": ["1,5", "1.500"]})
    scorer = bench.bind(columns, inputs={"a": "v", "b": "v"}).prepare().open()
    scored = scorer.score(Rows.numbered(columns, decimal=","), {})
    assert scored.columns.to_pydict() == {"y": [-1.5, -1500], "z": [-1.5, -1500]}
