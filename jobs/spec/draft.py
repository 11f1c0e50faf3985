"""`batchinfer init`: a commented job file that fits a model and its data."""

from contextlib import suppress

import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.sources import Dataset, InputOptions, Layout, draw_from, open_dataset, spread_pieces
from ...pipeline.sources.formats.documents import Documents
from ...pipeline.steps.feeds import Sketch, commented, feed_kinds, flow_list, quoted
from ...pipeline.steps.model import load_model, task_columns

SAMPLE_ROWS = 64


class Draft:
    """A job file's lines, and the guesses in them that only the user can confirm."""

    def __init__(self, model: str, data: str) -> None:
        located, graph = load_model(model)
        sought = [field.name for field in graph.facts.fields if field.name and field.input]
        dataset, format_ = _open(data, sought or [value.name for value in graph.inputs])
        sketch = Sketch(located, graph, _first_rows(dataset))
        source, about = quoted(data), "a file, folder or glob, or a list of them"
        if format_:
            sketch.guesses.append("is each file one document, and so one row?")
            source, about = f"{{path: {source}, format: {format_}}}", f"CHECK: {sketch.guesses[-1]}"
        for kind in reversed(feed_kinds()):
            kind.draft(sketch)
        if usual := task_columns(graph):
            sketch.add("outputs:", "output column: what the model gives")
            for name in usual:
                sketch.add(f"  {quoted(_free_name(name, sketch))}: {name}")
        else:
            sketch.add("outputs:", "output column: tensor")
            for value in graph.outputs:
                _add_output(sketch, value.name)
        keep = flow_list(sketch.rows.column_names[:1])
        self.guesses = sketch.guesses
        self.lines = [
            "# Relative paths start at this file. `batchinfer check` tries the job and writes nothing.",
            commented(f"input: {source}", about),
            "model:",
            f"  path: {quoted(model)}",
            *sketch.lines,
            commented("  # tolerance: 1e-3", "accept this error for speed; default: none"),
            "output:",
            commented("  path: scores", "a folder of Parquet files, in the order of the input"),
            commented(f"  # keep: {keep}", "default: all but the images and tensors scored"),
            "# run:",
            commented("#   workers: 2", "default: every CPU"),
            commented("#   max_rejected: 1%", "default: a rejected row fails the job"),
        ]


def _open(data: str, input_names: list[str]) -> tuple[Dataset, str | None]:
    """With the format that the job must state, if any."""
    with suppress(SpecError):  # the names help to find a header, but the columns need not have them
        return open_dataset(InputOptions(path=[data]), dict.fromkeys(input_names), ()), None
    try:
        return open_dataset(InputOptions(path=[data]), {}, ()), None
    except SpecError:
        if "input_ids" in input_names and (documents := _documents(data)):
            return documents, Documents.name
        raise


def _documents(data: str) -> Dataset | None:
    with suppress(SpecError):
        dataset = open_dataset(InputOptions(path=[data], format=Documents.name), {}, ())
        if all(file.name.lower().endswith(Documents.suffixes) for file in dataset.files):
            return dataset
    return None


def _first_rows(dataset: Dataset) -> pa.Table:
    reader = dataset.reader()
    sample = draw_from(reader, spread_pieces(Layout(dict(enumerate(dataset.files))), SAMPLE_ROWS), SAMPLE_ROWS)
    return pa.Table.from_batches([sample.columns])


def _add_output(sketch: Sketch, tensor: str) -> None:
    def applied(operations: str) -> str:
        return f"{{tensor: {quoted(tensor)}, apply: {operations}}}"

    apply, why = sketch.embeddings.get(tensor, ([], ""))
    name = _free_name("embedding" if apply else tensor, sketch)
    sketch.add(f"  {quoted(name)}: {applied(flow_list(apply)) if apply else quoted(tensor)}", why)
    if tensor in sketch.unpooled:
        guess = f"{tensor} has a vector for each token; pool it?"
        sketch.guess(f"  # embedding: {applied('[mean_pool, normalize]')}", guess)
    elif tensor == "logits" and not apply:
        sketch.add(f"  # top: {applied('[softmax, {top_k: 5}], labels: config.json')}")


def _free_name(name: str, sketch: Sketch) -> str:
    while name in sketch.rows.column_names:
        name = f"predicted_{name}"
    return name
