"""Works out how images must be prepared, and puts their scaling and layout in front of the graph."""

import json
import re
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveFloat, PositiveInt

from .....runtime import Graph, GraphBuilder, Value, sizes
from ....errors import SpecError
from ....keys import IsPath, OneOrMore, Options
from ....rows.arrays import is_text
from ....rows.names import listed
from ....storage import fetch, find_beside, read_config
from .. import Feed, FeedSetup, Sketch, quoted
from ..files import holds_files
from .feed import ImageFeed
from .preprocessor import UNFIT, Transform, find_preprocessor, read_at_face_value, read_transform

IMAGE_NAME = re.compile(r".*\.(jpe?g|png|webp|gif|tiff?|bmp|avif|hei[cf]|hif)", re.IGNORECASE)


class ImageOptions(Options):
    """How a column of images becomes pixels."""

    column: str | None = None
    """The column that holds each image's bytes or path. Default: `image`, or else the only one that fits."""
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


class ImageSetup(FeedSetup[ImageOptions]):
    key = "image"
    option = ImageOptions | None, Field(None, description="Feed the model decoded images.")

    def claim(self, free: Sequence[Value], batch_size: int | None) -> list[Feed]:
        graph, column = self.graph, self.options.column or "image"
        candidates = [value for value in free if value.rank == 4] or [value for value in free if value.rank == 3]
        if len(candidates) != 1:
            raise SpecError(
                "model.image needs exactly one input of the shape [batch, channels, height, width] or "
                f"[batch, height, width, channels]. The model's inputs are: {listed(map(repr, graph.inputs))}."
            )
        [target] = candidates
        shape = list(sizes(target) or ())
        axes = "NHW" if len(shape) == 3 else "NHWC" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "NCHW"
        transform, followed = self._prepare_for(target, dict(zip(axes, shape, strict=True)))
        description = _describe(transform) + (f" (following {followed.name})" if followed else "")
        inputs, varies = [_put_in_front(graph, target, axes, transform).name], not transform.size
        lines = [f"{target.name}: {axes} from the images in {column!r}, {description}"]
        is_named = bool(self.options.column)
        return [
            ImageFeed(
                transform, self.folder, is_named, inputs=inputs, columns=[column], description=lines, varies=varies
            )
        ]

    def fingerprint(self, feeds: Sequence[Feed]) -> dict[str, str]:
        feed = next(feed for feed in feeds if isinstance(feed, ImageFeed))
        return self.facts | {"image": f"{json.dumps(feed.columns)}, {feed.transform}"}

    def _prepare_for(self, target: Value, size: dict[str, int | None]) -> tuple[Transform, Path | None]:
        """With the file that gave what the job does not state. If format 1 gave the same pixels, in its words."""
        options, channels = self.options, size.get("C", 1) or 3
        if channels not in (1, 3):
            raise SpecError(f"model.image gives 1 or 3 channels, but the model takes {target}.")
        stated = options.model_dump(exclude={"column", "preprocessor", "ignore_preprocessor"}, exclude_none=True)
        if isinstance(options.crop, int):
            stated["crop"] = options.crop, options.crop
        stated |= {key: tuple(stated[key]) for key in ("mean", "std") if key in stated}

        def settle(defaults: Transform) -> Transform:
            return _fitted(replace(defaults, **stated, grey=channels == 1), target, size["H"], size["W"])

        named = fetch(options.preprocessor) if options.preprocessor and not options.ignore_preprocessor else None
        path = None if options.ignore_preprocessor else named or find_preprocessor(self.path)
        if path is None and self.graph.facts.task and not (options.ignore_preprocessor or stated):
            raise SpecError(
                f"There is no preprocessor_config.json beside {self.path}. "
                "Set resize, crop, mean and std under model.image."
            )
        if path is None:
            return settle(Transform()), None
        try:
            transform = settle(read_transform(read_config(path), self.path))
        except UNFIT as error:
            if not named and stated.keys() >= {"resize", "resample", "mean", "std"}:
                return settle(Transform()), None
            raise SpecError(
                f"Cannot follow {path}: {str(error).rstrip('.')}. To do without that file, set "
                "`ignore_preprocessor: true` under model.image, with the resize, crop, resample, mean and std that the "
                "model was trained with."
            ) from error
        with suppress(*UNFIT):  # format 1 had no such job
            read = named or (None if stated else find_beside("preprocessor_config.json", self.path))
            former = settle(read_at_face_value(read_config(read)) if read else Transform())
            if _effect(former, stated.keys()) == _effect(transform, stated.keys()):
                return former, path
            self.facts["corrected: image preparation"] = f"images are now prepared as {path.name} says"
        return transform, path

    @classmethod
    def advice(cls, name: str, row_shape: Sequence[int | None]) -> str | None:
        advice = "If it takes images, set model.image in the job file; otherwise set model.inputs."
        return advice if len(row_shape) == 3 else None

    @classmethod
    def draft(cls, sketch: Sketch) -> None:
        images = [name for name in sketch.rows.column_names if _holds_images(sketch.rows[name])]
        pixels = next((value for value in sketch.graph.inputs if value.rank in (3, 4)), None)
        if not (images and pixels):
            return
        sketch.free = [value for value in sketch.free if value is not pixels]
        sketch.add("image:")
        line = f"  column: {quoted('image' if 'image' in images else images[0])}"
        if path := find_preprocessor(sketch.path):
            return sketch.add(line, f"prepared as the model's {path.name} says")
        guess = "pixels are only resized and scaled to 0..1; prepare them as in training (below: ImageNet's way)"
        sketch.guess(line, guess)
        for key in ["resize: 256", "crop: 224", "mean: [0.485, 0.456, 0.406]", "std: [0.229, 0.224, 0.225]"]:
            sketch.add(f"  # {key}")


def _holds_images(column: pa.ChunkedArray) -> bool:
    if is_text(column.type):
        return any(IMAGE_NAME.fullmatch(cell or "") for cell in column.to_pylist())
    return holds_files(column.type)


def _effect(transform: Transform, stated: Set[str]) -> Transform:
    """Equal for transforms that give the same pixels. A job that states both sizes may have its crop either way."""
    rounds_down = transform.crop_rounds_down and bool(transform.crop) and not stated >= {"resize", "crop"}
    mean, std = (values * (3 // len(values)) for values in (transform.mean, transform.std))
    return replace(transform, crop_rounds_down=rounds_down, mean=mean, std=std)


def _fitted(transform: Transform, target: Value, height: int | None, width: int | None) -> Transform:
    if height and width:
        size = height, width
        if transform.size is None:
            transform = replace(transform, crop=size) if transform.resize else replace(transform, resize=size)
        elif transform.size != size:
            raise SpecError(f"model.image gives images of {list(transform.size)}, but the model takes {list(size)}.")
    channels = 1 if transform.grey else 3
    if not {len(transform.mean), len(transform.std)} <= {1, channels}:
        raise SpecError(f"model.image: mean and std need one value, or one for each of {channels} channels.")
    if target.dtype is not None and target.dtype.kind == "f":
        return transform
    is_normalised = (transform.mean, transform.std) != (Transform.mean, Transform.std)
    if target.dtype not in (np.uint8, np.int8) or is_normalised:
        raise SpecError(f"model.image can normalise only floats, and give bytes as they are. The model takes {target}.")
    return replace(transform, scale=1.0, mean=(128.0 if target.dtype == np.int8 else 0.0,))


def _put_in_front(graph: Graph, target: Value, axes: str, transform: Transform) -> Value:
    builder = GraphBuilder(graph)
    declared = dict(zip(axes, target.shape or (), strict=True))
    height, width = transform.size or (declared["H"], declared["W"])
    shape = declared["N"], height, width, 1 if transform.grey else 3
    value = pixels = builder.input(f"{target.name}_uint8", np.uint8, shape)
    if target.dtype != np.uint8:
        value = builder.op("Cast", value, to=1)  # to float32
        value = builder.op("Mul", value, np.float32(np.divide(transform.scale, transform.std)))
        value = builder.op("Add", value, np.float32(-np.divide(transform.mean, transform.std)))
    if target.dtype not in (np.uint8, np.float32):
        value = builder.op("CastLike", value, np.zeros((), target.dtype))
    if axes == "NCHW":
        value = builder.op("Transpose", value, perm=[0, 3, 1, 2])
    elif axes == "NHW":
        value = builder.op("Squeeze", value, [3])
    graph.replace(target, value)
    graph.inputs.remove(target)
    return pixels


def _describe(transform: Transform) -> str:
    steps = ["upright", "grey" if transform.grey else "BGR" if transform.bgr else "RGB"]
    if transform.resize:
        size = f"a shorter side of {transform.resize}" if isinstance(transform.resize, int) else list(transform.resize)
        limit = f" and a longer one of at most {transform.longest}" * bool(transform.longest)
        steps.append(f"resized ({transform.resample}) to {size}{limit}")
    if transform.crop:
        steps.append(f"cropped to {list(transform.crop)}")
    steps.append(f"scaled to 0..{transform.scale * 255:g}")
    if (transform.mean, transform.std) != (Transform.mean, Transform.std):
        steps.append(f"less mean {list(transform.mean)}, over std {list(transform.std)}")
    return ", ".join(steps)
