import numpy as np
import pytest

from batchinfer.pipeline.errors import SpecError

ROWS = {"x": np.float32([1, 2, 3])}


def save(bench, declared):
    body = "f = Cast<to = 1>(k) most = ReduceMax<keepdims = 0>(f) y = Mul(x, most)"
    bench.save(f"g (float[n] x, {declared} k) => (float[n] y) {{ {body} }}")


@pytest.mark.parametrize(("shape", "wrap"), [("", lambda k: k), ("[1]", lambda k: k), ("[2]", lambda k: [k, k])])
@pytest.mark.parametrize(
    ("kind", "number"),
    [
        *((kind, 0.5) for kind in ("float16", "float", "double")),
        *((f"{sign}int{bits}", 100) for sign in ("", "u") for bits in (8, 16, 32, 64)),
        ("float", 3),
        ("int64", 16e3),
        ("uint64", 2**63),
        ("bool", True),
        ("bool", 1),
    ],
)
def test_a_number_of_any_type(bench, kind, number, shape, wrap):
    save(bench, kind + shape)
    assert bench.values(ROWS, constants={"k": wrap(number)}) == [number, 2 * number, 3 * number]


@pytest.mark.parametrize(
    ("kind", "number"), [("int64", 0.5), ("uint8", -1), ("int8", 200), ("bool", 2), ("float16", 1e6)]
)
def test_a_number_that_the_type_cannot_hold(bench, kind, number):
    save(bench, kind)
    with pytest.raises(SpecError, match=r"model\.constants\.k does not fit"):
        bench.bind(ROWS, constants={"k": number})
