"""Works out how images must be prepared, and puts their scaling and layout in front of the graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...runtime import Graph, GraphBuilder, Value
from ..errors import SpecError
from ..options import ImageOptions
from ..storage import fetch
from .graphs import sizes
from .images import ImageFeed, Transform
from .matching import listed
from .model_files import find_beside
from .preprocessor import read_preprocessor

FLOAT32 = 1  # ONNX's number for the type


def set_up_image(options: ImageOptions, model_path: str, graph: Graph, free: Sequence[Value], folder: str) -> ImageFeed:
    """`free` are the inputs that no column is bound to."""
    candidates = [value for value in free if value.rank == 4] or [value for value in free if value.rank == 3]
    if len(candidates) != 1:
        raise SpecError(
            "model.image needs exactly one input of the shape [batch, channels, height, width] or "
            f"[batch, height, width, channels]. The model's inputs are: {listed(map(repr, graph.inputs))}."
        )
    [target] = candidates
    shape = list(sizes(target) or ())
    axes = "NHW" if len(shape) == 3 else "NHWC" if shape[3] in (1, 3) and shape[1] not in (1, 3) else "NCHW"
    size = dict(zip(axes, shape, strict=True))
    channels = size.get("C", 1) or 3
    if channels not in (1, 3):
        raise SpecError(f"model.image gives 1 or 3 channels, but the model takes {target}.")
    transform = replace(_transform(options, model_path), grey=channels == 1)
    if (height := size["H"]) and (width := size["W"]):
        transform = _fitted(transform, (height, width))
    if not {len(transform.mean), len(transform.std)} <= {1, channels}:
        raise SpecError(f"model.image: mean and std need one value, or one for each of {channels} channels.")
    if target.dtype is None or target.dtype.kind != "f":
        is_normalised = (transform.mean, transform.std) != (Transform.mean, Transform.std)
        if target.dtype not in (np.uint8, np.int8) or is_normalised:
            raise SpecError(
                f"model.image can normalise only floats, and give bytes as they are. The model takes {target}."
            )
        transform = replace(transform, scale=1.0, mean=(128.0 if target.dtype == np.int8 else 0.0,))
    description = f"{target.name}: {axes} from the images in {options.column!r}"
    pixels = _put_in_front(graph, target, axes, transform)
    return ImageFeed([options.column], pixels.name, transform, folder, f"{description}, {_describe(transform)}")


def _transform(options: ImageOptions, model_path: str) -> Transform:
    """Keys in the job file override the preprocessor's."""
    given: dict[str, Any] = options.model_dump(exclude={"column", "preprocessor"}, exclude_none=True)
    if isinstance(options.crop, int):
        given["crop"] = options.crop, options.crop
    given |= {key: tuple(given[key]) for key in ("mean", "std") if key in given}
    if options.preprocessor:
        path = fetch(options.preprocessor)
    else:
        path = None if given else find_beside("preprocessor_config.json", model_path)
    return replace(read_preprocessor(path) if path else Transform(), **given)


def _fitted(transform: Transform, size: tuple[int, int]) -> Transform:
    if transform.size is None:
        return replace(transform, crop=size) if transform.resize else replace(transform, resize=size)
    if transform.size != size:
        raise SpecError(f"model.image gives images of {list(transform.size)}, but the model takes {list(size)}.")
    return transform


def _put_in_front(graph: Graph, target: Value, axes: str, transform: Transform) -> Value:
    builder = GraphBuilder(graph)
    declared = dict(zip(axes, target.shape or (), strict=True))
    height, width = transform.size or (declared["H"], declared["W"])
    shape = declared["N"], height, width, 1 if transform.grey else 3
    value = pixels = builder.input(f"{target.name}_uint8", np.uint8, shape)
    if target.dtype != np.uint8:
        value = builder.op("Cast", value, to=FLOAT32)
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
    steps = ["upright", "grey" if transform.grey else "RGB"]
    if transform.resize:
        size = f"a shorter side of {transform.resize}" if isinstance(transform.resize, int) else list(transform.resize)
        steps.append(f"resized ({transform.resample}) to {size}")
    if transform.crop:
        steps.append(f"cropped to {list(transform.crop)}")
    steps.append(f"scaled to 0..{transform.scale * 255:g}")
    if (transform.mean, transform.std) != (Transform.mean, Transform.std):
        steps.append(f"less mean {list(transform.mean)}, over std {list(transform.std)}")
    return ", ".join(steps)
