"""Reading the rejected rows. Each file of them belongs to a part."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.files import list_folder
from ..storage.locations import Location
from .folders import Output
from .parts import PART_NAME

SHOWN_REASONS = 5
COUNTED_REASONS = 1000  # reasons may quote their rows, so there can be as many as there are rows


def rejected_names(output: Output) -> set[str]:
    """Those of the parts that they belong to."""
    names = (info.base_name.replace(".pq", ".parquet") for info in list_folder(output.rejected))
    return set(filter(PART_NAME.fullmatch, names))


def commonest_reasons(output: Output) -> dict[str, int]:
    counts = Counter[str]()
    for name in sorted(rejected_names(output)):
        for batch in batches_of(output.rejected_file(name), ["_error"]):
            counts.update(batch.column(0).to_pylist())
            counts = Counter(dict(counts.most_common(COUNTED_REASONS)))
    return dict(counts.most_common(SHOWN_REASONS))


def batches_of(file: Location, columns: list[str], rows: int = 1 << 16) -> Iterator[pa.RecordBatch]:
    with file.fs.open_input_file(file.path) as source:
        yield from pq.ParquetFile(source).iter_batches(rows, columns=columns)
