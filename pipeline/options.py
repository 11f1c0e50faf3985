"""The keys of a job, as validated values."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=False)


class InputOptions(Options):
    path: Names
    format: Literal["parquet", "csv", "tsv", "jsonl", "arrow", "npy", "images"] | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    names: list[str] | None = None
    types: dict[str, str] = Field(default_factory=dict)
    allow_missing: bool = False


class TextOptions(Options):
    column: str
    pair: str | None = None
    tokenizer: str | None = None
    max_length: PositiveInt | None = None


class ImageOptions(Options):
    column: str = "image"
    preprocessor: str | None = None
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    crop: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    resample: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] | None = None
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None


class TopK(Options):
    top_k: PositiveInt


class OutputColumnOptions(Options):
    tensor: str
    apply: list[Literal["mean_pool", "cls_pool", "normalize", "softmax", "sigmoid", "argmax"] | TopK] = []
    labels: str | list[str] | None = None


class ModelOptions(Options):
    path: str
    inputs: dict[str, Names] = Field(default_factory=dict)
    text: TextOptions | None = None
    image: ImageOptions | None = None
    outputs: dict[str, OutputColumnOptions] | None = None
    device: Literal["cpu", "cuda"] = "cpu"


class PythonOptions(Options):
    """A function or class from Arrow batch to Arrow batch. Other keys are its keyword arguments."""

    model_config = ConfigDict(extra="allow")

    python: Any
    """`module:name`, or the object itself."""


class OutputOptions(Options):
    path: str
    keep: Names | None = None


class RunOptions(Options):
    workers: PositiveInt | None = None
    address: str | None = None
    max_rejected: int | str = 0


class JobOptions(Options):
    """A whole job. Local paths are absolute, and `model:` has become a list of one step."""

    input: InputOptions
    steps: list[ModelOptions | PythonOptions]
    output: OutputOptions
    run: RunOptions = RunOptions()
    folder: str
    """Where relative paths started, and where the modules of Python steps are looked for first."""
