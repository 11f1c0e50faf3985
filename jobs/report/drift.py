"""How far each score and feature has moved from an earlier output, by its population stability index."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.rows.arrays import is_bytes, is_text
from ...pipeline.rows.names import listed
from ...pipeline.sources.types import is_number
from . import charts
from .charts import Html, tag
from .distributions import commonest, finite, is_measure, leaves
from .stored import Stored

QUANTILES = 10
LABELS = 20
LEAST_SHARE = 1e-4  # of a bin, so that an empty one does not make the index infinite
VERDICTS = {0.25: "large", 0.1: "moderate", 0: "stable"}
MOST_ROWS = 300
MANY_ROWS = 20  # from which a column with no value twice is taken for a key


class Drift(NamedTuple):
    psi: float
    before: np.ndarray
    after: np.ndarray
    """The share of each bin. The last is for nulls."""


def drift_of(before: pa.Array, after: pa.Array) -> Drift:
    """Numbers fall in the earlier deciles, and labels among the earlier commonest or with all others."""
    if is_number(before.type) and is_number(after.type) and (is_measure(before) or is_measure(after)):
        old, new = finite(before), finite(after)
        cuts = np.quantile(old, np.linspace(0, 1, QUANTILES + 1), method="lower") if len(old) else np.zeros(0)
        ties = cuts[1:][np.diff(cuts) == 0]  # a value that fills a decile has a bin to itself
        edges = np.unique([*cuts[1:-1], *ties, *np.nextafter(ties, np.inf)])
        counts = [np.bincount(edges.searchsorted(each, "right"), minlength=len(edges) + 1) for each in (old, new)]
    else:
        labels, found = list(commonest(before, LABELS)), [commonest(each, None) for each in (before, after)]
        counts = [[*(each.pop(label, 0) for label in labels), sum(each.values())] for each in found]
    old, new = (
        np.append(own, len(all_) - sum(own)) / len(all_) for own, all_ in zip(counts, (before, after), strict=True)
    )
    low, high = old.clip(LEAST_SHARE), new.clip(LEAST_SHARE)
    return Drift(float(((high - low) * np.log(high / low)).sum()), old, new)


def against(path: str, stored: Stored, kept: Collection[str]) -> list[Html]:
    earlier = Stored(path)
    columns = [name for name in stored.schema.names if name in earlier.schema.names and not name.startswith("_")]
    if not (columns and earlier.files):
        raise SpecError(f"{path} has no rows, or none of this output's columns, so there is nothing to compare.")
    samples, drifts, others = [each.sample(columns) for each in (earlier, stored)], [], []
    for column in columns:
        before, after = (leaves(sample.select([column])) for sample in samples)
        for name in (name for name in after if len(after[name]) and len(before.get(name, ()))):
            if _names_rows(before[name], is_kept=column in kept):
                others.append(name)
            else:
                drifts.append((name, "feature" if column in kept else "score", drift_of(before[name], after[name])))
    rows = [
        [name, f"{psi:.3f}", kind, _verdict(psi), charts.spark(before.tolist(), after.tolist())]
        for name, kind, (psi, before, after) in sorted(drifts, key=lambda each: -each[2].psi)[:MOST_ROWS]
    ]
    notes = [f"From {len(samples[1]):,} rows, and {len(samples[0]):,} of {path}. Only kept columns can be compared."]
    notes += [f"Left out as keys, times or bytes: {listed(others)}."] * bool(others)
    notes += [f"These are the worst {MOST_ROWS} of {len(drifts):,}."] * (len(drifts) > MOST_ROWS)
    bins = tag("span", "bins", tag("small", "grey: earlier; the last is null"))
    return [charts.sheet(["column", "PSI", "kind", "shift", bins], rows, amounts=1), tag("p", " ".join(notes))]


def _names_rows(values: pa.Array, *, is_kept: bool) -> bool:
    may_be_key = is_text(values.type) or (is_kept and pa.types.is_integer(values.type))
    is_key = may_be_key and len(values.unique()) == len(values) >= MANY_ROWS
    return is_key or pa.types.is_temporal(values.type) or is_bytes(values.type)


def _verdict(psi: float) -> Html:
    word = next(word for least, word in VERDICTS.items() if psi >= least)
    return tag("span", word, class_=word)
