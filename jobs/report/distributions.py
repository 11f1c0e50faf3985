"""How the values of a job's output columns are distributed, from a sample of bounded size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...pipeline.rows.arrays import evenly
from ...pipeline.storage.locations import Location
from . import charts
from .charts import Html, tag

SAMPLE_BYTES = 16 << 20
SAMPLE_PARTS = 128
SAMPLE_PLACES = 256
"""Row groups, spread evenly over the output. The sample takes rows from the start of each."""
BINS = 40
COMMONEST = 10
MOST_FIELDS = 12
"""A struct with more, such as the scores of many classes, has its fields taken together."""


def sample_parts(parts: Sequence[Location], columns: Sequence[str]) -> tuple[pa.Table, bool]:
    """The sample, and whether it is the whole output."""
    chosen = [parts[at] for at in evenly(len(parts), SAMPLE_PARTS)]
    tables, bytes_left, is_whole = [], SAMPLE_BYTES, len(chosen) == len(parts)
    for done, part in enumerate(chosen):
        with part.fs.open_input_file(part.path) as source:
            file = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)
            groups = evenly(file.num_row_groups, SAMPLE_PLACES // len(chosen)).tolist()
            allowance = bytes_left // (len(chosen) - done) // max(1, len(groups))
            batches = [batch for group in groups for batch in _first_rows(file, group, columns, allowance)]
            is_whole &= sum(map(len, batches)) == file.metadata.num_rows
        bytes_left -= sum(batch.nbytes for batch in batches)
        tables += [pa.Table.from_batches(batches).select(list(columns))] if batches else []
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({}), is_whole


def _first_rows(file: pq.ParquetFile, group: int, columns: Sequence[str], allowance: int) -> Iterator[pa.RecordBatch]:
    sizes = file.metadata.row_group(group)
    rows = max(1, min(4096, allowance * sizes.num_rows // max(1, 4 * sizes.total_byte_size)))
    for batch in file.iter_batches(rows, [group], columns, use_threads=False):
        yield batch
        if (allowance := allowance - batch.nbytes) <= 0:
            return


def cards(name: str, values: pa.Array) -> Iterator[Html]:
    """A chart for each field of a struct. The items of lists and tensors are taken together."""
    if isinstance(values, pa.ExtensionArray):
        yield from cards(name, values.storage)
    elif isinstance(values, pa.MapArray):
        yield from cards(f"{name}, values", values.items)
    elif isinstance(values, pa.StructArray):
        fields = dict(zip(values.type.names, values.flatten(), strict=True))
        if len(fields) > MOST_FIELDS and len({field.type for field in fields.values()}) == 1:
            yield from cards(f"{name}, all {len(fields):,} fields", pa.concat_arrays(list(fields.values())))
        else:
            for field, child in fields.items():
                yield from cards(f"{name}.{field}", child)
    elif pa.types.is_nested(values.type):
        yield from cards(f"{name}[]", values.flatten())
    else:
        yield _card(name, values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values)


def _card(name: str, values: pa.Array) -> Html:
    """A histogram of measures, or the commonest of labels."""
    present: Any = values.drop_null()
    is_count = pa.types.is_integer(values.type) and len(present.unique()) > COMMONEST
    if is_measure := is_count or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        numbers = present.cast(pa.float64(), safe=False).to_numpy()
        present = numbers[np.isfinite(numbers)]
    notes = [f"{len(values) - len(present):,} null or not finite"] if len(present) < len(values) else []
    if is_measure and len(present):
        low, high, halves = float(present.min()), float(present.max()), present / 2  # so that any range is finite
        counts = np.histogram((halves - low / 2) / (high / 2 - low / 2 or 1), BINS, (0, 1))[0]
        chart = charts.columns(counts.tolist(), f"{low:.4g}", f"{high:.4g}")
        notes.insert(0, f"mean {(present / len(present)).sum():.4g}, median {np.median(halves) * 2:.4g}")
    else:
        commonest = _commonest(present) if len(present) else {}
        chart = charts.bars(commonest, len(values))
        if others := len(present) - sum(commonest.values()):
            notes.append(f"{others:,} with other values")
    return tag("div", tag("h3", name), chart, tag("p", ", ".join(notes)))


def _commonest(values: pa.Array) -> dict[str, int]:
    labels, counts = pc.call_function("value_counts", [values]).flatten()
    labels = labels.cast(pa.string()) if pa.types.is_temporal(labels.type) else labels  # Python has fewer times
    order = np.argsort(-counts.to_numpy(), kind="stable")[:COMMONEST]
    return {str(labels[at]): counts[at].as_py() for at in order.tolist()}
