"""The keys of a job, as validated values. The text under each key is its entry in the reference."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | dict | int | float) else value)
Names = Annotated[list[str], OneOrMore]
Percentage = Annotated[str, Field(pattern=r"^(100|\d?\d(\.\d+)?)%$")]


class Options(BaseModel):
    # Actors import these classes and validate nothing, so they are spared the building of validators.
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


class InputOptions(Options):
    """The rows to score."""

    path: Names
    """A file, folder or glob, or a list of them; local, `s3://` or `gs://`."""
    format: Literal["parquet", "csv", "tsv", "jsonl", "arrow", "npy", "images"] | None = None
    """Default: told by the files' names."""
    delimiter: str | None = None
    """The character between the fields of a CSV file. Default: found from the header."""
    quoted: bool = True
    """Whether `"` encloses the fields of a CSV file. False reads it as an ordinary character."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file. Default: found from the numbers."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252`. Default: UTF-8."""
    names: list[str] | None = None
    """The column names of a CSV file that has no header row."""
    types: dict[str, str] = Field(default_factory=dict)
    """Column name to Arrow type, such as `int64`. Default: the columns of a CSV file are kept as text."""
    allow_missing: bool = False
    """Keep the scores of files that have gone since an earlier run, instead of refusing to go on."""


class TextOptions(Options):
    """How a column of text becomes tokens."""

    column: str
    """The column that holds the text."""
    pair: str | None = None
    """A second column, for models that read two texts at once."""
    tokenizer: str | None = None
    """A Hugging Face `tokenizer.json`. Default: the one beside the model."""
    max_length: PositiveInt | None = None
    """The most tokens that a row keeps. Default: what the model's config files or its graph give."""


class ImageOptions(Options):
    """How a column of images becomes pixels."""

    column: str = "image"
    """The column that holds each image's bytes or path."""
    preprocessor: str | None = None
    """A Hugging Face `preprocessor_config.json`. Default, if no key below is set: the one beside the model."""
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The shorter side, or `[height, width]`. Default, without `crop`: the size that the model takes."""
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """The side, or `[height, width]`, of the centre that is kept. Default: the size that the model takes."""
    resample: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] | None = None
    """The filter for resizing. Default: `bilinear`."""
    mean: Annotated[list[float], OneOrMore] | None = None
    """Subtracted from each channel, once the pixels are scaled to 0..1."""
    std: Annotated[list[PositiveFloat], OneOrMore] | None = None
    """What each channel is then divided by."""


class TopK(Options):
    """The best classes, each with its label and score."""

    top_k: PositiveInt
    """How many to keep."""


Operation = Literal["mean_pool", "cls_pool", "normalize", "softmax", "sigmoid", "argmax"] | TopK


class OutputColumnOptions(Options):
    """One column of results. A bare name is short for `{tensor: name}`."""

    tensor: str
    """Any tensor of the graph, intermediate ones too."""
    apply: Annotated[list[Operation], OneOrMore] = []
    """Operations on the tensor, in order."""
    labels: str | list[str] | None = None
    """The names of the classes: a list, a text file with one a line, or a Hugging Face `config.json`."""


OutputColumn = Annotated[
    OutputColumnOptions, BeforeValidator(lambda value: {"tensor": value} if isinstance(value, str) else value)
]


class ModelOptions(Options):
    """A model, what it reads and what it writes."""

    path: str
    """An ONNX or TFLite file; local, `s3://`, `gs://` or `hf://OWNER/REPOSITORY/FILE`."""
    inputs: dict[str, Names] = Field(default_factory=dict)
    """Model input to its column, or its columns in order; `f*` is a pattern. Default: the column of the same name."""
    constants: dict[str, bool | int | float | str | list[Any]] = Field(default_factory=dict)
    """Model input to a value that is the same for every row. A single number fills a whole tensor."""
    text: TextOptions | None = None
    """Feed the model tokenized text."""
    image: ImageOptions | None = None
    """Feed the model decoded images."""
    outputs: Annotated[dict[str, OutputColumn], Field(min_length=1)] | None = None
    """Output column to its tensor. Default: every output of the model, under its own name."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The relative error to accept in each row, for speed. Default: none, the model's own precision."""
    plugins: Names = []
    """Python modules that register operators or kernels, imported before the model is loaded."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the model runs. `cuda` gives each worker a GPU, and never falls back to the CPU."""


class PythonOptions(Options):
    """A function or class from Arrow batch to Arrow batch. Other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    python: Any
    """`module:name`, or the object itself."""


class OutputOptions(Options):
    """Where the results go."""

    path: str
    """A folder for the Parquet files; local, `s3://` or `gs://`."""
    keep: Names | None = None
    """Input columns to carry over; also `_file` and `_row`. Default: all but images and tensors that feed a model."""


class RunOptions(Options):
    """How the job runs. None of this changes its results."""

    workers: PositiveInt | None = None
    """How many processes score rows. Default: one for every CPU or GPU available."""
    address: str | None = None
    """A Ray cluster to join. Default: `RAY_ADDRESS`, else a Ray of the job's own."""
    max_rejected: NonNegativeInt | Percentage = Field(default=0, union_mode="left_to_right")
    """How many rows may be rejected in a job that succeeds: a count, or a share such as `1%`."""
    hang_seconds: PositiveFloat = 60
    """How long a worker may be overdue before it is replaced."""


class JobOptions(Options):
    """A whole job. Local paths are absolute, and `model:` has become a list of one step."""

    input: InputOptions
    """The rows to score."""
    steps: list[ModelOptions | PythonOptions]
    """Models and Python steps, in order. Each sees the columns of the steps before it."""
    output: OutputOptions
    """Where the results go."""
    run: RunOptions = RunOptions()
    """How the job runs."""
    folder: str
    """Where relative paths started, and where the modules of Python steps are looked for first."""
