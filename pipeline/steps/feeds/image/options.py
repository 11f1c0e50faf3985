"""The keys of `model.image`."""

from typing import Annotated, Literal

from pydantic import PositiveFloat, PositiveInt

from ....keys import IsPath, OneOrMore, Options


class ImageOptions(Options):
    """How a column of images becomes pixels."""

    column: str = "image"
    """The column that holds each image's bytes or path."""
    preprocessor: Annotated[str | None, IsPath] = None
    """A Hugging Face file that gives the defaults of the keys below. Default: the model's own."""
    ignore_preprocessor: bool = False
    """Whether to do without that file."""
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
