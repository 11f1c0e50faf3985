"""How the values of a job's output columns are distributed, from a sample of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...pipeline.storage.locations import Location

SAMPLE_BYTES = 16 << 20
SAMPLE_PARTS = 128
SAMPLE_PLACES = 256
"""Row groups, spread evenly over the output. The sample takes rows from the start of each."""
BINS = 40
COMMONEST = 10
MOST_FIELDS = 12
"""A struct with more, such as the scores of many classes, has its fields taken together."""


@dataclass(frozen=True)
class Histogram:
    counts: list[int]
    low: float
    high: float
    mean: float
    median: float


@dataclass(frozen=True)
class Distribution:
    name: str
    values: int
    missing: int
    """Null or not finite."""
    histogram: Histogram | None
    commonest: dict[str, int]
    """For labels, in place of a histogram."""


def sample_parts(parts: Sequence[Location], columns: Sequence[str]) -> tuple[pa.Table, bool]:
    """The sample, and whether it is the whole output."""
    chosen, tables, bytes_left, is_whole = _spread(parts, SAMPLE_PARTS), [], SAMPLE_BYTES, len(parts) <= SAMPLE_PARTS
    for done, part in enumerate(chosen):
        with part.fs.open_input_file(part.path) as source:
            file = pq.ParquetFile(source, pre_buffer=False, buffer_size=1 << 20)
            groups = _spread(range(file.num_row_groups), SAMPLE_PLACES // len(chosen))
            allowance = bytes_left // (len(chosen) - done) // max(1, len(groups))
            batches = [batch for group in groups for batch in _first_rows(file, group, columns, allowance)]
            is_whole &= sum(map(len, batches)) == file.metadata.num_rows
        bytes_left -= sum(batch.nbytes for batch in batches)
        tables += [pa.Table.from_batches(batches).select(list(columns))] if batches else []
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({}), is_whole


def _spread(items: Sequence, most: int) -> list:
    return [items[at * len(items) // min(most, len(items))] for at in range(min(most, len(items)))]


def _first_rows(file: pq.ParquetFile, group: int, columns: Sequence[str], allowance: int) -> Iterator[pa.RecordBatch]:
    sizes = file.metadata.row_group(group)
    rows = max(1, min(4096, allowance * sizes.num_rows // max(1, 4 * sizes.total_byte_size)))
    for batch in file.iter_batches(rows, [group], columns, use_threads=False):
        yield batch
        if (allowance := allowance - batch.nbytes) <= 0:
            return


def distributions(name: str, values: pa.Array) -> Iterator[Distribution]:
    """One for each field of a struct. The items of lists and tensors are taken together."""
    if isinstance(values, pa.ExtensionArray):
        yield from distributions(name, values.storage)
    elif isinstance(values, pa.MapArray):
        yield from distributions(f"{name}, values", values.items)
    elif isinstance(values, pa.StructArray):
        fields = dict(zip(values.type.names, values.flatten(), strict=True))
        if len(fields) > MOST_FIELDS and len({field.type for field in fields.values()}) == 1:
            yield from distributions(f"{name}, all {len(fields):,} fields", pa.concat_arrays(list(fields.values())))
        else:
            for field, child in fields.items():
                yield from distributions(f"{name}.{field}", child)
    elif pa.types.is_nested(values.type):
        yield from distributions(f"{name}[]", values.flatten())
    else:
        yield _of_plain(name, values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values)


def _of_plain(name: str, values: pa.Array) -> Distribution:
    present = values.drop_null()
    is_measure = pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)
    if not (is_measure or (pa.types.is_integer(values.type) and len(present.unique()) > COMMONEST)):
        return Distribution(name, len(values), values.null_count, None, _commonest(present))
    numbers = present.cast(pa.float64(), safe=False).to_numpy()
    numbers = numbers[np.isfinite(numbers)]
    return Distribution(name, len(values), len(values) - len(numbers), _histogram(numbers), {})


def _commonest(values: pa.Array) -> dict[str, int]:
    if not len(values):
        return {}
    labels, counts = pc.call_function("value_counts", [values]).flatten()
    labels = labels.cast(pa.string()) if pa.types.is_temporal(labels.type) else labels  # Python has fewer times
    order = np.argsort(-counts.to_numpy(), kind="stable")[:COMMONEST]
    return {str(labels[at]): counts[at].as_py() for at in order.tolist()}


def _histogram(numbers: np.ndarray) -> Histogram | None:
    if not len(numbers):
        return None
    low, high = float(numbers.min()), float(numbers.max())
    places = (numbers / 2 - low / 2) / (high / 2 - low / 2 or 1)  # halved, so that the widest range is still finite
    counts = np.histogram(places, BINS, (0, 1))[0].tolist()
    return Histogram(counts, low, high, float((numbers / len(numbers)).sum()), float(np.median(numbers / 2) * 2))
