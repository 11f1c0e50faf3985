"""Operators on categories. Each is a lookup in a table, which is the only step that reads strings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from ...ir import Dim, Value, count, differ, show
from ..composite import Apply, Tensor, cast, composite
from ..define import ANY, FLOAT32, OURS, reference, shape_of


@dataclass(frozen=True, eq=False)
class Table:
    """The first of equal keys counts, and NaN equals NaN. With no default, a key that is not listed is an error."""

    keys: np.ndarray
    values: np.ndarray
    default: Any

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.values):
            raise ValueError(f"it has {len(self.keys)} keys for {len(self.values)} values")

    def positions(self, x: np.ndarray) -> np.ndarray:
        """Where each element is among the keys, or -1."""
        if x.dtype == object:
            return np.fromiter(map(self._by_key.get, x.flat, repeat(-1)), np.int64, x.size).reshape(x.shape)
        keys, positions = self._sorted
        if not len(keys):
            return np.full(x.shape, -1)
        at = np.searchsorted(keys[:-1], x)
        return np.where((keys[at] == x) | (np.isnan(keys[at]) & np.isnan(x)), positions[at], -1)

    def values_at(self, positions: np.ndarray, x: Any) -> np.ndarray:
        if self.default is None and (positions < 0).any():
            raise ValueError(f"{np.asarray(x)[positions < 0].item(0)!r} is not a category that the model knows")
        return self._with_default.take(positions)

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {key: at for at, key in reversed(list(enumerate(self.keys)))}

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.keys, return_index=True)

    @cached_property
    def _with_default(self) -> np.ndarray:
        return np.append(self.values, np.array([] if self.default is None else self.default, self.values.dtype))


def _looked_up(x: Value, *, table: Table) -> Value:
    if (x.dtype == object) != (table.keys.dtype == object):
        raise ValueError("strings cannot be compared with numbers")
    return Value(table.values.dtype, x.shape)


@reference("Lookup", _looked_up, domain=OURS, types=ANY)
def lookup(x: np.ndarray, *, table: Table) -> np.ndarray:
    return table.values_at(table.positions(x), x)


@reference("Indicators", lambda codes, *, width: Value(FLOAT32, (*codes.shape, width)), domain=OURS)
def indicators(codes: np.ndarray, *, width: int) -> np.ndarray:
    """One-hot vectors. A code that is out of range gives zeros."""
    return (codes[..., None] == np.arange(width)).astype(np.float32)


def _array(given: Any) -> np.ndarray:
    return np.array(given, object) if len(given) and isinstance(given[0], str) else np.asarray(given)


@composite("OneHotEncoder", types=ANY, encodes=True)
def one_hot_encoder(op: Apply, x: Tensor, *, cats_int64s: Any = (), cats_strings: Any = (), zeros: int = 1) -> Tensor:
    keys = _array(cats_strings if x.dtype == object else cats_int64s)
    table = Table(keys[::-1], np.arange(len(keys), dtype=np.int32)[::-1], -1 if zeros else None)  # the last counts
    codes = op("Lookup", x if x.dtype == object else cast(op, x, np.int64), table=table)
    return op("Indicators", codes, width=len(keys))


_LISTS = [f"{part}_{kind}" for part in ("keys", "values") for kind in ("floats", "int64s", "strings", "tensor")]
_DEFAULTS = ["default_float", "default_int64", "default_string", "default_tensor"]


def label_table(given: dict[str, Any]) -> Table:
    lists = {name.partition("_")[0]: _array(given[name]) for name in _LISTS if name in given}
    kind = lists["values"].dtype.kind
    name, fallback = {"O": ("string", "_Unused"), "f": ("float", -0.0)}.get(kind, ("int64", -1))
    default = given["default_tensor"].item() if "default_tensor" in given else given.get(f"default_{name}", fallback)
    return Table(lists["keys"][::-1], lists["values"][::-1], default)  # the last counts


@composite("LabelEncoder", since=2, types=ANY, attributes=_LISTS + _DEFAULTS, encodes=True)
def label_encoder(op: Apply, x: Tensor, **given: Any) -> Tensor:
    return op("Lookup", x, table=label_table(given))


@composite("CategoryMapper", types=ANY, attributes=["default_int64", "default_string"], encodes=True)
def category_mapper(op: Apply, x: Tensor, *, cats_int64s: Any, cats_strings: Any, **defaults: Any) -> Tensor:
    keys, values = (cats_strings, cats_int64s) if x.dtype == object else (cats_int64s, cats_strings)
    return label_encoder(op, x, keys_tensor=keys, values_tensor=values, **defaults)


@composite("LabelEncoder", types=ANY, attributes=["default_int64", "default_string"], encodes=True)
def label_encoder_1(op: Apply, x: Tensor, *, classes_strings: Any, **defaults: Any) -> Tensor:
    return category_mapper(op, x, cats_int64s=np.arange(len(classes_strings)), cats_strings=classes_strings, **defaults)


@dataclass(frozen=True)
class Part:
    """Some columns of a JoinColumns. Its input holds their values or, if they are one-hot, a code for each row."""

    width: int
    one_hot: bool = False


def _joined(*xs: Value, parts: Sequence[Part]) -> Value:
    rows = [count(shape_of(x) if part.one_hot else shape_of(x)[:-1]) for x, part in zip(xs, parts, strict=True)]
    widths = [(shape_of(x)[-1], part.width) for x, part in zip(xs, parts, strict=True) if not part.one_hot]
    if any(differ(each, rows[0]) for each in rows) or any(differ(*pair) for pair in widths):
        raise ValueError(f"{' and '.join(show(x.shape) for x in xs)} cannot be joined side by side")
    dtype = FLOAT32 if parts[0].one_hot else xs[0].dtype
    return Value(dtype, (min(rows, key=lambda each: isinstance(each, Dim)), sum(part.width for part in parts)))


@reference("JoinColumns", _joined, domain=OURS)
def join_columns(*xs: np.ndarray, parts: Sequence[Part]) -> np.ndarray:
    blocks = (indicators(x, width=part.width) if part.one_hot else x for x, part in zip(xs, parts, strict=True))
    return np.hstack([block.reshape(-1, block.shape[-1]) for block in blocks])
