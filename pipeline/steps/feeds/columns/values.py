"""Arrow values as the numbers or strings that a model takes. Rounding to a float is allowed; any other loss is not."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from .....runtime import Feature, Field
from ....rows.arrays import NO_ROWS, arrow_type, decoded, from_numpy, is_text, null_rows, strings, to_numpy
from ....rows.findings import MAX_EXAMPLES, Unseen
from .. import Notes, Tensors
from .nested import Shape

Values = np.ndarray | pa.Array
"""Numbers, or strings."""

MAX_SHOWN_CHARACTERS = 80


@dataclass
class Port:
    """An input of the model, as columns must fill it."""

    name: str
    dtype: np.dtype
    carrier: np.dtype
    """What is fed: `dtype`, or the float that the graph at once casts it to, which has room for NaN."""
    row_shape: Shape
    batched: bool
    """False if one row is the whole tensor."""
    capacity: float
    """How many rows fit in a call, were every varying axis of length 1."""

    def tensor(self, values: Values, shape: Any) -> Tensors:
        if isinstance(values, pa.Array) and self.batched and prod(shape) == 1:
            return {self.name: values}
        array = values if isinstance(values, np.ndarray) else _as_objects(values)
        return {self.name: array.reshape(-1, *shape) if self.batched else array.reshape(shape)}

    def load(self, name: str, array: pa.Array, feature: Feature, notes: Notes, rows_of: Callable = np.array) -> Values:
        """A null becomes the model's own missing value. `rows_of` gives the rows of some positions in the array."""
        array = with_gaps(array, feature, notes) if isinstance(feature, Field) else array
        values, nulls, unfit = _strings(array) if self.dtype.kind == "O" else _numbers(array, self.dtype, notes.decimal)
        fills = len(nulls) > 0 and feature.missing is not None
        if fills:
            notes.count(name, "nulls", rows_of(nulls))
        elif len(nulls):
            notes.reject_nulls(name, rows_of(nulls))
        if len(unfit):
            reason = f"{name!r} holds a value that is not a number within the model's type, {self.dtype}"
            notes.reject(rows_of(unfit), reason)
        if feature.categories:
            _note_unseen(name, values if isinstance(values, pa.Array) else _valid(values, nulls, unfit), feature, notes)
        if not isinstance(values, np.ndarray):
            return values.fill_null(feature.missing) if fills else values
        values = values.astype(self.carrier, copy=fills)
        if fills:
            values[nulls] = feature.missing
        return values


def with_gaps(array: pa.Array, field: Field, notes: Notes) -> pa.Array:
    """A CSV file has no nulls. Its spellings of one are missing values, as in training, unless they are categories."""
    if notes.decimal is None or field.kind != "text" or field.may_be_empty or not is_text(array.type):
        return array
    import pyarrow.compute as pc

    from ....sources.numbers.marks import MISSING

    spellings = [
        each for each in ((*MISSING, "nan", "NaN") if field.categories else [""]) if each not in field.categories
    ]
    is_gap = pc.call_function("is_in", [array], pc.SetLookupOptions(strings(spellings)))
    return (
        pc.call_function("if_else", [is_gap, pa.scalar(None, pa.string()), decoded(array)])
        if is_gap.true_count
        else array
    )


def _strings(array: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    is_categorical = isinstance(array, pa.DictionaryArray) and array.type.value_type in (pa.string(), pa.large_string())
    if not is_categorical or array.null_count or array.dictionary.null_count:
        array = decoded(array) if is_text(array.type) else decoded(array).cast(pa.string())
    return array, null_rows(array) if array.null_count else NO_ROWS, NO_ROWS


def _as_objects(strings: pa.Array) -> np.ndarray:
    """With one Python object for each distinct string."""
    encoded = strings.dictionary_encode()
    return np.array(encoded.dictionary.to_pylist(), object)[to_numpy(encoded.indices)]


def _numbers(array: pa.Array, dtype: np.dtype, decimal: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the positions of nulls, and of values that the type cannot hold. No copy where the types agree."""
    array = decoded(array)
    nulls, unfit = null_rows(array), NO_ROWS
    if len(nulls) == len(array):
        return np.zeros(len(array), dtype), nulls, unfit
    if pa.types.is_decimal(array.type):
        array, decimal = array.cast(pa.float64() if dtype.kind == "f" else pa.string()), None
    if is_text(array.type):
        from ....sources.numbers.convert import convert

        array, failures = convert(array, arrow_type(dtype), decimal)
        unfit = np.array(sorted(failures), np.int64)
        nulls = np.setdiff1d(null_rows(array), unfit)
    source = to_numpy(array)
    if source.dtype == dtype:
        return source, nulls, unfit
    values, changed = _cast(source, dtype)
    if len(changed):
        if source.dtype.kind == "f":  # pandas has only NaN for a missing integer
            nulls = np.union1d(nulls, np.setdiff1d(changed[np.isnan(source[changed])], unfit))
        unfit = np.union1d(unfit, np.setdiff1d(changed, nulls))
    return values, nulls, unfit


def _cast(source: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values, and the positions of those that overflowed or lost a fraction."""
    if dtype.kind == "f" or np.can_cast(source.dtype, dtype):
        with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
            return source.astype(dtype), NO_ROWS
    with np.errstate(all="ignore"):
        values = source.astype(dtype)
        if dtype.kind == "f":
            return values, np.flatnonzero(np.isinf(values) & np.isfinite(source))
        changed = values != source
        if source.dtype.kind == "f" and dtype.kind != "b":  # where casts saturate, 2**63 seems to survive
            changed |= source >= np.float64(np.iinfo(dtype).max + 1)
    return values, np.flatnonzero(changed)


def _valid(numbers: np.ndarray, nulls: np.ndarray, unfit: np.ndarray) -> pa.Array:
    """With nulls wherever there is no good value."""
    absent = np.zeros(len(numbers), bool)
    absent[nulls] = absent[unfit] = True
    return pa.array(numbers, mask=absent) if absent.any() else from_numpy(numbers)


def _note_unseen(column: str, values: pa.Array, feature: Feature, notes: Notes) -> None:
    """Values that the model's encoders have never seen."""
    import pyarrow.compute as pc

    known = feature.categories if feature.missing is None else [*feature.categories, feature.missing]
    distinct = values.dictionary if isinstance(values, pa.DictionaryArray) else values
    value_set = strings(known) if isinstance(known[0], str) else from_numpy(np.array(known))
    options = pc.SetLookupOptions(pa.concat_arrays([value_set, pa.nulls(1, value_set.type)]))
    places = pc.call_function("index_in", [distinct], options)
    if not places.null_count:
        return
    rows = null_rows(places if distinct is values else places.take(values.indices))
    counts = values.take(rows).value_counts().sort("descending", by="counts")[:MAX_EXAMPLES]
    examples = {_example(column, each["values"], feature.categories): each["counts"] for each in counts.to_pylist()}
    notes.count(column, "unseen", rows)
    notes.findings.examples += Counter(examples)
    if feature.strict:
        notes.reject(rows, f"{column!r} holds a category that the model has never seen, and refuses")


def _example(column: str, value: Any, known: list[Any]) -> Unseen:
    if not isinstance(value, str):
        return Unseen(column, f"{value:g}", f"{known[np.abs(np.subtract(known, value)).argmin()]:g}")
    value, by_form = value[:MAX_SHOWN_CHARACTERS], {each.strip().casefold(): each for each in known}
    form = value.strip().casefold()
    return Unseen(column, value, by_form[form if form in by_form else get_close_matches(form, by_form, 1, 0)[0]])
