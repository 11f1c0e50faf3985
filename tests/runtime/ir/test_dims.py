"""Sizes as expressions, against integer arithmetic."""

import math
import operator
import pickle
import random
from fractions import Fraction

import pytest

from batchinfer.runtime.ir import dims
from batchinfer.runtime.ir.dims import Dim, UnknownError, broadcast, equal, evaluate, larger, may_be_negative, smaller

a, b, c = map(Dim.named, "abc")
RING = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2]
OTHERS = [(smaller, min), (larger, max), (dims.head, lambda stop, size: len(range(size)[:stop]))]
DIVISIONS = [(operator.floordiv,) * 2, (operator.mod,) * 2, (dims.quotient, lambda x, y: math.trunc(Fraction(x, y)))]


def expression(rng, values, operations, depth):
    """A random size, and its value by integer arithmetic."""
    if not depth:
        name, number = rng.choice("abc"), rng.randint(-3, 6)
        return (Dim.named(name), values[name]) if rng.random() < 0.65 else (number, number)
    (x, m), (y, n) = (expression(rng, values, operations, rng.randrange(depth)) for _ in "xy")
    symbolic, plain = operation = rng.choice(operations)
    is_undefined = (operation in DIVISIONS and n == 0) or (symbolic is dims.head and n < 0)
    return (x, m) if is_undefined else (symbolic(x, y), plain(m, n))


def cases(operations, count, depth=4):
    for seed in range(1500):
        rng = random.Random(seed)
        values = {name: rng.choice([0, 1, 2, 3, 7, 40]) for name in "abc"}
        yield values, *(expression(rng, values, operations, depth) for _ in range(count))


def test_an_expression_has_the_value_that_integers_give():
    for values, (x, m), (y, n) in cases(RING + OTHERS + DIVISIONS, 2):
        if "#" not in f"{x}{y}":
            assert evaluate(pickle.loads(pickle.dumps(x)), values) == m, (x, values)
        assert m >= 0 or may_be_negative(x), (x, values)
        assert equal(x, y) in (None, m == n), (x, y, values)


def test_polynomials_that_are_equal_compare_equal_and_divide_exactly():
    for _, (x, _), (y, _), (z, _) in cases(RING, 3, depth=2):
        forms = {x * (y + z), z * x + x * y, (x + 1) * (y + z) - z - y}
        assert len(forms) == 1 or "#" in str(forms)
        assert x + y - x == y
        assert y == 0 or x * y // y == x


@pytest.mark.parametrize(
    ("size", "same"),
    [
        pytest.param(a + b - b - a, 0, id="cancels-to-an-int"),
        pytest.param((2 * a + 5) // 4, a // 2 + 1, id="common-factor"),
        pytest.param((a - 1) // 2 + 1, (a + 1) // 2, id="two-spellings-of-a-stride"),
        pytest.param((6 * a + 2) % 3, 2, id="remainder"),
        pytest.param(smaller(a + b, b), b, id="smaller-in-every-run"),
        pytest.param(smaller(a, 5), smaller(5, a), id="either-order"),
        pytest.param(broadcast((a + b,), (smaller(a + b, 512),))[0], a + b, id="sliced-table"),
        pytest.param(broadcast((a - 2,), (dims.head(a - 2, 512),))[0], a - 2, id="table-sliced-after-a-window"),
        pytest.param(broadcast(broadcast((a,), (b,)), (c,)), broadcast((c,), (b,), (a,), (b,)), id="broadcasts"),
    ],
)
def test_one_size_has_one_form(size, same):
    assert size == same and type(size) is type(same)


def test_sizes_print_as_they_are_written():
    assert dims.show((b + a, 2 * a * b - c - 1, (a + 1) // 2)) == "[a+b, 2*a*b-c-1, ((a+1)//2)]"


def test_a_symbol_is_found_however_deep_and_not_by_its_spelling():
    assert dims.mentions([3, smaller(a + b, 9) // c], b)
    assert not dims.mentions([Dim.named("ab"), Dim.named("a+c")], a)
    assert dims.is_multiple(a * (b + 1), a) and not dims.is_multiple(a + 1, a)
    assert dims.has_unknown([Dim.unknown() // 2 + a]) and not dims.has_unknown([Dim.named("what?")])


@pytest.mark.parametrize("grow", [lambda x: x * x, lambda x: x // (x + c), lambda x: smaller(x, 2 * x - c)])
def test_an_expression_that_keeps_doubling_stays_short_and_keeps_its_symbols(grow):
    size = a + b + 1
    for _ in range(100):
        size = grow(size)
    assert len(str(size)) <= dims.LONGEST_SIZE and dims.mentions([size], b)
    with pytest.raises(UnknownError):
        evaluate(size, dict.fromkeys("abc", 1))
