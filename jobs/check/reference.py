"""Lining up a user's own scores with ours, for `check --against`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.rows import Rows, table_of
from ...pipeline.sources import InputOptions, open_dataset, selected_files
from ...pipeline.steps.tolerance import Difference, compare
from ...pipeline.wording import count
from ..terminal import say_sections

MAX_SPLIT_WIDTH = 32


def agrees_with(file: Path, scored: list[Rows], kept: Sequence[str], inputs: Sequence[str], tolerance: float) -> bool:
    """Also prints how the rows were matched, and how each column compares. `inputs` are the input's columns."""
    path = str(file.absolute())
    dataset = open_dataset(InputOptions(path=[path]), {}, ())
    reader, ours = dataset.reader(), table_of(scored)
    batches = (rows.columns for each in selected_files(dataset) for rows in reader.read(each))
    key = next((name for name in kept if name in dataset.schema.names and _is_key(ours[name])), None)
    positions = np.concatenate([part.origin for part in scored])
    if len(np.unique(positions)) < len(positions):  # after an explode, the file can only follow the output's rows
        positions = np.arange(len(positions))
    pairs = _match(batches, key, ours[key].to_pylist() if key else positions.tolist())
    if not pairs:
        raise SpecError(f"{path} has none of the input's first {count(len(positions), 'row')}. Raise --rows.")
    results = ours.drop_columns([name for name in kept if name in ours.column_names]).take(list(pairs))
    theirs = pa.concat_batches(list(pairs.values()))
    columns = {name: results[name].combine_chunks() for name in results.column_names}
    differences = {}
    for name in theirs.schema.names:
        if name in columns:
            differences[name] = compare(columns[name], theirs[name])
        elif name and name not in (*inputs, *kept) and not name.startswith(("__index_level_", "Unnamed: ")):
            differences |= _closest(name, theirs[name], columns)
    if not differences:
        raise SpecError(f"{path} has no scores: all its columns are in the input too.")
    lines = [f"{count(len(pairs), 'row')} matched by {key or 'position'}"]
    for name, difference in differences.items():
        lines.append(f"{name}: {difference.describe(tolerance) if difference else 'no result has this type and shape'}")
    say_sections({"reference": lines})
    return all(difference and not difference.rows_over(tolerance) for difference in differences.values())


def _is_key(column: pa.ChunkedArray) -> bool:
    is_name = pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string())
    return is_name and len(column.unique()) == len(column)


def _match(batches: Iterator[pa.RecordBatch], key: str | None, ours: list) -> dict[int, pa.RecordBatch]:
    """Their row for each of ours, by the key or else by its number. Keys are compared as text, as CSV gives them."""
    waiting, pairs, first = {str(value): row for row, value in enumerate(ours)}, {}, 0
    for batch in batches:
        theirs = batch[key].to_pylist() if key else range(first, first + len(batch))
        for i, value in enumerate(map(str, theirs)):
            if value in waiting:
                pairs[waiting.pop(value)] = batch.take([i])
        if not waiting:
            break
        first += len(batch)
    return pairs


def _closest(name: str, reference: pa.Array, columns: dict[str, pa.Array]) -> dict[str, Difference | None]:
    """A column whose name we do not write is held against the result that is most like it."""
    parts = (part for ours, column in columns.items() for part in _parts(ours, column))
    found = [(ours, difference) for ours, part in parts if (difference := compare(part, reference))]
    if not found:
        return {name: None}
    ours, difference = min(found, key=lambda pair: np.minimum(pair[1].errors(), 1).sum())
    return {f"{name} (most like {ours})": difference}


def _parts(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    yield name, column
    if isinstance(column, pa.StructArray):
        yield from ((f"{name}.{field}", column.field(field)) for field in column.type.names)
    elif isinstance(column, pa.FixedSizeListArray) and (width := column.type.list_size) <= MAX_SPLIT_WIDTH:
        yield from ((f"{name}[{i}]", column.flatten()[i::width]) for i in range(width))
