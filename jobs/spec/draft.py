"""`batchinfer init`: a commented job file that fits a model and its data."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from math import prod

import pyarrow as pa

from ...pipeline.errors import SpecError
from ...pipeline.rows.arrays import is_bytes, is_list, is_text
from ...pipeline.rows.names import namesake, not_found
from ...pipeline.sources import InputOptions, Layout, draw_from, open_dataset, spread_pieces
from ...pipeline.steps.feeds.columns.nested import Shape, can_fit, shape_of
from ...pipeline.steps.feeds.image.preprocessor import find_preprocessor
from ...pipeline.steps.feeds.text.options import TextOptions
from ...pipeline.steps.feeds.text.sentence_model import SentenceModel
from ...pipeline.steps.feeds.text.setup import ROLES, find_role, set_up_text
from ...pipeline.storage.hub import pin
from ...pipeline.storage.model_files import find_beside, load_model
from ...runtime import Value, sizes

SAMPLE_ROWS = 64
COMMENT_COLUMN = 32
NOT_A_FEATURE = re.compile(r"(.*_)?id|index|label|target|class|y|unnamed.*|", re.IGNORECASE)
IMAGE_NAME = re.compile(r".*\.(jpe?g|png|webp|gif|tiff?|bmp|avif|hei[cf]|hif)", re.IGNORECASE)


class Draft:
    """A job file's lines, and the guesses in them that only the user can confirm."""

    def __init__(self, model: str, data: str) -> None:
        self.lines = ["# Relative paths start at this file. `batchinfer check` tries the job and writes nothing."]
        self.guesses: list[str] = []
        self._model = pin([model])[model]
        self._graph = load_model(self._model)
        self._rows = _first_rows(data, [value.name for value in self._graph.inputs])
        self._add(f"input: {_quoted(data)}", "a file, folder or glob, or a list of them")
        self._add("model:")
        self._add(f"  path: {_quoted(model)}")
        self._sentence: SentenceModel | None = None
        self._add_inputs()
        self._add_outputs()
        self._add("  # tolerance: 1e-3", "accept this error for speed; default: none")
        self._add("output:")
        self._add("  path: scores", "a folder of Parquet files, in the order of the input")
        self._add(f"  # keep: {_listed(self._rows.column_names[:1])}", "default: all but the images and tensors scored")
        self._add("# run:")
        self._add("#   workers: 2", "default: every CPU")
        self._add("#   max_rejected: 1%", "default: a rejected row fails the job")

    def _add(self, line: str, comment: str = "") -> None:
        self.lines.append(f"{line:<{COMMENT_COLUMN - 2}}  # {ascii(comment)[1:-1]}" if comment else line)

    def _add_guess(self, line: str, guess: str) -> None:
        self._add(line, f"CHECK: {guess}")
        self.guesses.append(guess)

    def _add_inputs(self) -> None:
        free = [value for value in self._graph.inputs if not self._has_own_column(value)]
        images = [name for name in self._rows.column_names if _holds_images(self._rows[name])]
        pixels = next((value for value in self._graph.inputs if value.rank in (3, 4)), None)
        if find_role("ids", free) is not None:
            self._add_text()
            free = [value for value in free if not any(find_role(role, [value]) for role in ROLES)]
        if images and pixels:
            self._add_image("image" if "image" in images else images[0])
            free = [value for value in free if value is not pixels]
        if free:
            self._add("  inputs:", "model input: its columns, in the order of training")
        for value in free:
            self._add_columns(value)

    def _has_own_column(self, value: Value) -> bool:
        column = namesake(value.name, self._rows.column_names)
        return column is not None and (is_list(self._rows[column].type) or can_fit((1,), _row_shape(value)))

    def _add_text(self) -> None:
        texts = [field.name for field in self._rows.schema if is_text(field.type)]
        if not texts:
            raise SpecError(f"The model reads text, but no column holds any: {_listed(self._rows.column_names)}.")
        column = max(texts, key=lambda name: sum(len(text or "") for text in self._rows[name].to_pylist()))
        self._add("  text:")
        self._add(f"    column: {_quoted(column)}", "the column with the most text; `pair:` adds a second")
        if not find_beside("tokenizer.json", self._model):
            self._add_guess("    tokenizer: tokenizer.json", "no tokenizer.json lies beside the model; give its path")
        self._add("    # max_length: 256", "default: the model's own limit")
        options = TextOptions(column=column)
        self._sentence = sentence = SentenceModel(options, self._model, self._graph)
        with suppress(SpecError):  # a model that is cached in part would pass for whole when offline
            set_up_text(options, self._model, self._graph, self._graph.inputs, sentence)
        for name, prompt in sentence.prompts.items():
            if prompt:
                is_default = ", the default" * (prompt == sentence.prefix)
                self._add(f"    # prefix: {_quoted(prompt)}", f"the model's prompt for {name}{is_default}")

    def _add_image(self, column: str) -> None:
        self._add("  image:")
        if path := find_preprocessor(self._model):
            self._add(f"    column: {_quoted(column)}", f"prepared as the model's {path.name} says")
            return
        guess = "pixels are only resized and scaled to 0..1; prepare them as in training (below: ImageNet's way)"
        self._add_guess(f"    column: {_quoted(column)}", guess)
        for key in ["resize: 256", "crop: 224", "mean: [0.485, 0.456, 0.406]", "std: [0.229, 0.224, 0.225]"]:
            self._add(f"    # {key}")

    def _add_columns(self, value: Value) -> None:
        key, shape = f"    {_quoted(value.name)}", _row_shape(value)
        for field in self._rows.schema:
            if is_list(field.type) and can_fit(shape_of(field.type)[0], shape):
                return self._add(f"{key}: {_quoted(field.name)}")
        holds = (lambda column: is_text(column.type)) if value.dtype == object else _holds_numbers
        fitting = [name for name in self._rows.column_names if holds(self._rows[name])]
        width = None if None in shape else prod(size or 1 for size in shape)
        columns = _choose_features(fitting, width)
        if width == 1 and len(self._graph.inputs) > 1:  # such inputs are named after their columns
            raise SpecError(not_found("The data has no column for the input", value.name, self._rows.column_names))
        if len(columns) < (width or 1):
            raise SpecError(
                f"The model's input {value} takes {width or 'some'} values a row, and the data has "
                f"{len(fitting)} columns of that kind. Its columns are: {_listed(self._rows.column_names)}."
            )
        self._add_guess(f"{key}: {_listed(columns)}", f"{value.name} must have the columns and order of training")

    def _add_outputs(self) -> None:
        self._add("  outputs:", "output column: tensor")
        sentence = self._sentence
        for value in self._graph.outputs:
            name, tensor = value.name, _quoted(value.name)
            apply = sentence.default_apply if sentence and value.name == sentence.tokens else []
            name = "embedding" if apply else name
            while name in self._rows.column_names:
                name = f"predicted_{name}"
            if apply:
                self._add(
                    f"    {name}: {{tensor: {tensor}, apply: {_listed(list(map(str, apply)))}}}", "as modules.json says"
                )
                continue
            self._add(f"    {_quoted(name)}: {tensor}")
            if sentence and not sentence.modules and value.rank == 3:
                chain = f"{{tensor: {tensor}, apply: [mean_pool, normalize]}}"
                self._add_guess(f"    # embedding: {chain}", f"{value.name} has a vector for each token; pool it?")
            elif value.name == "logits":
                self._add(f"    # top: {{tensor: {tensor}, apply: [softmax, {{top_k: 5}}], labels: config.json}}")


def _first_rows(data: str, input_names: list[str]) -> pa.Table:
    try:
        dataset = open_dataset(InputOptions(path=[data]), dict.fromkeys(input_names), ())
    except SpecError:  # the names help to find a header, but the columns need not have them
        dataset = open_dataset(InputOptions(path=[data]), {}, ())
    reader = dataset.reader(dataset.schema.names, {}, ())
    sample = draw_from(reader, spread_pieces(Layout(dict(enumerate(dataset.files))), SAMPLE_ROWS), SAMPLE_ROWS)
    return pa.Table.from_batches([sample.columns])


def _row_shape(value: Value) -> Shape:
    return (sizes(value) or (None, None))[1:]


def _choose_features(names: list[str], width: int | None) -> list[str]:
    """All if they fit, else a family such as f0..f9 that does, else the first that are no id or label."""
    families = defaultdict(list)
    for name in names:
        families[re.sub(r"\d+", "0", name)].append(name)
    likely = [name for name in names if not NOT_A_FEATURE.fullmatch(name)]
    families = [family for family in families.values() if len(family) > 1]
    return next((each for each in (names, likely, *families) if len(each) == width), likely[:width])


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    if not is_text(column.type):
        return pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_()
    cells = [cell for cell in column.to_pylist() if cell]
    return sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*", cell)) for cell in cells) * 2 >= len(cells)


def _holds_images(column: pa.ChunkedArray) -> bool:
    if is_text(column.type):
        return any(IMAGE_NAME.fullmatch(cell or "") for cell in column.to_pylist())
    return is_bytes(column.type) or (isinstance(column.type, pa.StructType) and "bytes" in column.type.names)


def _quoted(text: str) -> str:
    """The text as a YAML scalar."""
    if re.fullmatch(r"[\w./]([\w./*-]|:/)*", text) and text.lower() != "null":
        return text
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(text, ensure_ascii=False))


def _listed(names: list[str]) -> str:
    return f"[{', '.join(map(_quoted, names))}]"
