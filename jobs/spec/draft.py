"""`batchinfer init`: a commented job file that fits a model and its data."""

from functools import partial

import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.sources import InputOptions, Layout, draw_from, open_dataset, spread_pieces
from ...pipeline.steps.feeds import commented, flow_list, quoted
from ...pipeline.steps.model import sketch_model

SAMPLE_ROWS = 64


class Draft:
    """A job file's lines, and the guesses in them that only the user can confirm."""

    def __init__(self, model: str, data: str) -> None:
        sketch = sketch_model(model, partial(_first_rows, data))
        keep = flow_list(sketch.rows.column_names[:1])
        self.guesses = sketch.guesses
        self.lines = [
            "# Relative paths start at this file. `batchinfer check` tries the job and writes nothing.",
            commented(f"input: {quoted(data)}", "a file, folder or glob, or a list of them"),
            "model:",
            *sketch.lines,
            "output:",
            commented("  path: scores", "a folder of Parquet files, in the order of the input"),
            commented(f"  # keep: {keep}", "default: all but the images and tensors scored"),
            "# run:",
            commented("#   workers: 2", "default: every CPU"),
            commented("#   max_rejected: 1%", "default: a rejected row fails the job"),
        ]


def _first_rows(data: str, input_names: list[str]) -> pa.Table:
    try:
        dataset = open_dataset(InputOptions(path=[data]), dict.fromkeys(input_names), ())
    except SpecError:  # the names help to find a header, but the columns need not have them
        dataset = open_dataset(InputOptions(path=[data]), {}, ())
    reader = dataset.reader()
    sample = draw_from(reader, spread_pieces(Layout(dict(enumerate(dataset.files))), SAMPLE_ROWS), SAMPLE_ROWS)
    return pa.Table.from_batches([sample.columns])
