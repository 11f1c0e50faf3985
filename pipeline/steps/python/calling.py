"""What kind of function a user's step is, and reading its result."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...rows.arrays import from_numpy, to_column


def is_async(target: Any) -> bool:
    target = target.func if isinstance(target, partial) else target
    return inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(getattr(target, "__call__", None))  # noqa: B004


def as_table(result: Any, given: pa.RecordBatch) -> pa.Table | None:
    """None if it is no kind of table."""
    if isinstance(result, pa.RecordBatch):
        return pa.Table.from_batches([result])
    if _is_pandas(result, "DataFrame"):
        return _from_frame(result, given)
    if isinstance(result, Mapping):
        return pa.table({name: _column(values) for name, values in result.items()})
    is_column = isinstance(result, pa.Array | pa.ChunkedArray) or type(result).__name__ == "Series"
    return pa.table(result) if hasattr(result, "__arrow_c_stream__") and not is_column else None


def has_shuffled_index(result: Any) -> bool:
    """Whether a pandas frame, or a series in a dict, has the rows' numbers in another order."""
    if isinstance(result, Mapping):
        return any(map(has_shuffled_index, result.values()))
    if not (_is_pandas(result, "DataFrame") or _is_pandas(result, "Series")):
        return False
    index, numbers = result.index, np.arange(len(result))
    is_numbered = index.dtype.kind == "i" and not any(index.names) and np.array_equal(np.sort(index), numbers)
    return is_numbered and not np.array_equal(index, numbers)


def _is_pandas(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def _from_frame(frame: Any, given: pa.RecordBatch) -> pa.Table:
    """A column that it only hands back stays as it was: pandas rounds integers beside a null, and takes NaN for one."""
    has_keys = any(frame.index.names)  # an index with no name only numbers the rows
    table = pa.Table.from_pandas(frame.copy(), preserve_index=has_keys)  # the step may fill its arrays again
    for at, name in enumerate(table.column_names):
        if name not in given.schema.names or table[name].equals(pa.chunked_array([given[name]])):
            continue
        with suppress(pa.ArrowException):  # a type that cannot come back from pandas has been replaced
            if table[name].equals(pa.Table.from_pandas(given.select([name]).to_pandas())[name]):
                table = table.set_column(at, given.field(name), [given[name]])
    return table


def _column(values: Any) -> Any:
    """An array's further axes become lists or tensors, as a model's do."""
    if not isinstance(values, np.ndarray):
        return values
    values = values.copy()  # the step may fill its array again
    if values.ndim < 2:
        return values
    is_masked = isinstance(values, np.ma.MaskedArray)
    return to_column(pa.array(values.ravel()) if is_masked else from_numpy(values), values.shape)
