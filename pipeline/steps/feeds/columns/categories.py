"""Values that the model's encoders have never seen."""

from collections import Counter
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

from .....runtime import Feature
from ....rows.arrays import from_numpy, null_rows, strings
from ....rows.findings import MAX_EXAMPLES, Unseen
from ..notes import Notes

MAX_SHOWN_CHARACTERS = 80


def note_unseen(column: str, values: pa.Array, feature: Feature, notes: Notes) -> None:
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
