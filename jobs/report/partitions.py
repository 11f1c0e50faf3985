"""Rows, rejected rows and each output's distribution, partition by partition."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from ...pipeline.output.folders import Output
from ...pipeline.output.partitions import split
from ...pipeline.output.parts import batches_of, rejected_names
from . import charts
from .charts import Html, tag
from .distributions import commonest, finite, histogram, is_measure, leaves, mean
from .stored import Partition, Stored

MOST_PARTITIONS = 200
MOST_OUTPUTS = 16
ROWS = 4096  # of each partition
BINS = 20


def by_partition(output: Output, stored: Stored, kept: Sequence[str], whole: pa.Table) -> list[Html]:
    """`whole` is a sample of all the outputs, which sets the scales."""
    files = stored.partitions
    if not (keys := [key for key, _ in next(iter(files), ())]):
        return []
    rejected = _rejected(output, keys) if set(keys) <= set(kept) else None
    partitions, whole = sorted({*files, *(rejected or ())}, key=_in_order), whole.drop_columns(set(keys) - set(kept))
    outputs, rows = dict(islice(leaves(whole).items(), MOST_OUTPUTS)), []
    scales = {name: _Scale(values) for name, values in outputs.items()}
    for partition in partitions[-MOST_PARTITIONS:]:
        own = files.get(partition, [])
        found = leaves(stored.sample(whole.column_names, own, ROWS)) if own and outputs else {}
        counts = f"{sum(file.estimated_rows for file in own):,}", "" if rejected is None else f"{rejected[partition]:,}"
        name = ", ".join("(null)" if value is None else value for _, value in partition)
        rows.append([name, *counts, *(scale.chart(found.get(each)) for each, scale in scales.items())])
    titles = (tag("span", name, tag("small", scale.axis)) for name, scale in scales.items())
    notes = [f"Charts are from up to {ROWS:,} rows of each partition, on one scale for each output."]
    notes += [f"These are the last {len(rows)} of {len(partitions):,}."] * (len(rows) < len(partitions))
    notes += ["A rejected row has no partition, as that is itself an output."] * (rejected is None)
    return [charts.sheet([", ".join(keys), "rows", "rejected", *titles], rows, amounts=2), tag("p", " ".join(notes))]


class _Scale:
    def __init__(self, values: pa.Array) -> None:
        numbers = finite(values) if is_measure(values) else np.zeros(0)
        self._ends = (float(numbers.min()), float(numbers.max())) if len(numbers) else None
        self._labels = [] if self._ends else list(commonest(values))
        self.axis = (
            "{:.4g} to {:.4g}".format(*self._ends) if self._ends else charts.shortened(", ".join(self._labels), 40)
        )

    def chart(self, values: pa.Array | None) -> Html:
        if values is not None and self._ends and len(numbers := finite(values)):
            return tag("span", charts.spark(histogram(numbers, *self._ends, BINS)), tag("small", mean(numbers)))
        if values is not None and self._labels and (found := commonest(values, None)):
            label, rows = next(iter(found.items()))
            note = tag("small", f"{charts.shortened(label, 24)}: {rows / len(values):.0%}")
            return tag("span", charts.spark([found.get(each, 0) for each in self._labels]), note)
        return tag("span")


def _rejected(output: Output, keys: list[str]) -> Counter[Partition]:
    counts = Counter[Partition]()
    for name in rejected_names(output):
        for batch in batches_of(output.rejected_file(name), keys):
            counts.update({tuple(at.items()): len(rows) for at, rows in split(pa.Table.from_batches([batch]), keys)})
    return counts


def _in_order(partition: Partition) -> list[str]:
    """9 comes before 10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), value or "") for _, value in partition]
