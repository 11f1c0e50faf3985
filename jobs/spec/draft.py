"""`batchinfer init`: a commented job file that fits a model and its data."""

from contextlib import suppress

import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.rows.arrays import is_text
from ...pipeline.rows.names import sole_column
from ...pipeline.sources import Dataset, InputOptions, Layout, draw_from, open_dataset, selected_files, spread_pieces
from ...pipeline.sources.formats.documents import Documents
from ...pipeline.steps.feeds import Sketch, commented, feed_kinds, flow_list, quoted
from ...pipeline.steps.feeds.files import fitting_columns
from ...pipeline.steps.model import key_implied_by, load_model, locate, task_columns
from ...runtime import Graph

SAMPLE_ROWS = 64


class Draft:
    """A job file's lines, and the guesses in them that only the user can confirm."""

    def __init__(self, model: str, data: str) -> None:
        key = key_implied_by(locate([model], model, {})[model])
        located, graph = (model, Graph([], [])) if key else load_model(model)
        sought = [field.name for field in graph.facts.fields if field.name and field.input]
        dataset, format_ = _open(data, sought or [value.name for value in graph.inputs], key == "generate")
        sketch = Sketch(located, graph, _first_rows(dataset, 1 if key == "audio" else SAMPLE_ROWS))
        source, about = quoted(data), "a table, file, folder or glob"
        if format_:
            sketch.guesses.append("is each file one document, and so one row?")
            source, about = f"{{path: {source}, format: {format_}}}", f"CHECK: {sketch.guesses[-1]}"
        {"generate": _draft_prompt, "audio": _draft_audio, None: _draft_graph}[key](sketch)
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


def _draft_graph(sketch: Sketch) -> None:
    for kind in reversed(feed_kinds()):
        kind.draft(sketch)
    if usual := task_columns(sketch.graph):
        sketch.add("outputs:", "output column: what the model gives")
        for name in usual:
            sketch.add(f"  {quoted(_free_name(name, sketch))}: {name}")
    else:
        sketch.add("outputs:", "output column: tensor")
        for value in sketch.graph.outputs:
            _add_output(sketch, value.name)


def _draft_prompt(sketch: Sketch) -> None:
    longest = max(sketch.rows.schema, key=lambda each: (is_text(each.type), sketch.rows[each.name].nbytes)).name
    sketch.add("generate:")
    sketch.guess(
        f"  prompt: {quoted(f'Summarize this in one sentence: {{{longest}}}')}", "what is to be asked about a row?"
    )
    sketch.add("  max_tokens: 64")
    sketch.add("  # choices: [yes, no]", "for a label and its probabilities; `schema` gives a struct")


def _draft_audio(sketch: Sketch) -> None:
    column = sole_column("audio", fitting_columns(sketch.rows.schema), sketch.rows.column_names, "model.audio.column")
    sketch.add("audio:")
    sketch.add(f"  column: {quoted(column)}")
    sketch.add("  # language: en", "default: found for each recording")
    sketch.add("  # timestamps: true", "also write `segments`")


def _open(data: str, input_names: list[str], takes_text: bool) -> tuple[Dataset, str | None]:
    """With the format that the job must state, if any."""
    with suppress(SpecError):  # the names help to find a header, but the columns need not have them
        return open_dataset(InputOptions(path=[data]), dict.fromkeys(input_names), ()), None
    try:
        return open_dataset(InputOptions(path=[data]), {}, ()), None
    except SpecError:
        if (takes_text or "input_ids" in input_names) and (documents := _documents(data)):
            return documents, Documents.name
        raise


def _documents(data: str) -> Dataset | None:
    with suppress(SpecError):
        dataset = open_dataset(InputOptions(path=[data], format=Documents.name), {}, ())
        if all(file.name.lower().endswith(Documents.suffixes) for file in dataset.files):
            return dataset
    return None


def _first_rows(dataset: Dataset, rows: int) -> pa.Table:
    reader = dataset.reader()
    sample = draw_from(reader, spread_pieces(Layout(dict(enumerate(selected_files(dataset)))), rows), rows)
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
