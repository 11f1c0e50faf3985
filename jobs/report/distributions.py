"""How the values of a column are distributed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import charts
from .charts import Html, tag

BINS = 40
COMMONEST = 10
MOST_FIELDS = 12
"""A struct with more, such as the scores of many classes, has its fields taken together."""


def leaves(table: pa.Table) -> dict[str, pa.Array]:
    """Each field of a struct by itself. The items of lists and tensors are taken together."""
    return dict(each for name in table.column_names for each in _leaves(name, table[name].combine_chunks()))


def _leaves(name: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if isinstance(values, pa.ExtensionArray):
        yield from _leaves(name, values.storage)
    elif isinstance(values, pa.MapArray):
        yield from _leaves(f"{name}, values", values.items)
    elif isinstance(values, pa.StructArray):
        fields = dict(zip(values.type.names, values.flatten(), strict=True))
        if len(fields) > MOST_FIELDS and len({field.type for field in fields.values()}) == 1:
            yield from _leaves(f"{name}, all {len(fields):,} fields", pa.concat_arrays(list(fields.values())))
        else:
            for field, child in fields.items():
                yield from _leaves(f"{name}.{field}", child)
    elif pa.types.is_nested(values.type):
        yield from _leaves(f"{name}[]", values.flatten())
    else:
        yield name, values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def is_measure(values: pa.Array) -> bool:
    is_count = pa.types.is_integer(values.type) and len(values.drop_null().unique()) > COMMONEST
    return is_count or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)


def finite(values: pa.Array) -> np.ndarray:
    numbers = values.drop_null().cast(pa.float64(), safe=False).to_numpy()
    return numbers[np.isfinite(numbers)]


def histogram(numbers: np.ndarray, low: float, high: float, bins: int) -> list[int]:
    """Halves keep any range finite."""
    return np.histogram(((numbers / 2 - low / 2) / (high / 2 - low / 2 or 1)).clip(0, 1), bins, (0, 1))[0].tolist()


def mean(numbers: np.ndarray) -> str:
    return f"mean {(numbers / len(numbers)).sum():.4g}"


def card(name: str, values: pa.Array) -> Html:
    """A histogram of measures, or the commonest of labels."""
    present: Any = finite(values) if is_measure(values) else values.drop_null()
    notes = [f"{len(values) - len(present):,} null or not finite"] if len(present) < len(values) else []
    if is_measure(values) and len(present):
        low, high = float(present.min()), float(present.max())
        chart = charts.columns(histogram(present, low, high, BINS), f"{low:.4g}", f"{high:.4g}")
        notes.insert(0, f"{mean(present)}, median {np.median(present / 2) * 2:.4g}")
    else:
        found = commonest(present) if len(present) else {}
        chart = charts.bars(found, len(values))
        if others := len(present) - sum(found.values()):
            notes.append(f"{others:,} with other values")
    return tag("div", tag("h3", name), chart, tag("p", ", ".join(notes)))


def commonest(values: pa.Array, most: int | None = COMMONEST) -> dict[str, int]:
    labels, counts = pc.call_function("value_counts", [values.drop_null()]).flatten()
    labels = labels.cast(pa.string()) if pa.types.is_temporal(labels.type) else labels  # Python has fewer times
    order = np.argsort(-counts.to_numpy(), kind="stable")[:most]
    return {str(labels[at]): counts[at].as_py() for at in order.tolist()}
