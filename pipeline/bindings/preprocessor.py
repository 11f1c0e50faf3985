"""Hugging Face's `preprocessor_config.json`, read as its PIL-based processors read it."""

import re
from pathlib import Path
from typing import Any

from ..errors import SpecError
from .images import Transform
from .model_files import read_config

FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers

COMMON = {"size": 224, "crop_size": 224, "resample": 3, "image_mean": 0.5, "image_std": 0.5}
CROPPED = {"default_to_square": False, "do_center_crop": True}
CLIP = CROPPED | {
    "do_convert_rgb": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
MOBILENET = CROPPED | {"size": 256, "resample": 2}

# What a config leaves out depends on the class that reads it.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"resample": 2},
    "Beit": {},
    "DeiT": {"size": 256, "do_center_crop": True},
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    "Bit": CLIP,
    "CLIP": CLIP,
    "Siglip": {"default_to_square": False, "do_convert_rgb": True, "size": {"height": 224, "width": 224}},
    "MobileNetV1": MOBILENET,
    "MobileNetV2": MOBILENET,
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True},
}


def read_preprocessor(path: Path) -> Transform:
    config = {key: value for key, value in read_config(path).items() if value is not None}
    class_name = str(config.get("image_processor_type") or config.get("feature_extractor_type") or "")
    family = re.sub(r"(ImageProcessor|FeatureExtractor).*", "", class_name)
    family = family or ("ConvNext" if "crop_pct" in config else "ViT")
    try:
        if family not in DEFAULTS:
            raise ValueError(f"{class_name} is not among the processors that are known ({', '.join(DEFAULTS)})")
        return _transform(family, COMMON | DEFAULTS[family] | config)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise SpecError(
            f"Cannot follow {path}: {error}. Set resize, crop, resample, mean and std under model.image instead."
        ) from error


def _transform(family: str, config: dict[str, Any]) -> Transform:
    if config.get("do_pad"):
        raise ValueError("do_pad is not supported")
    resize = _size(config["size"], config.get("default_to_square", True)) if config.get("do_resize", True) else None
    crop = _size(config["crop_size"], square=True) if config.get("do_center_crop") else None
    if isinstance(resize, int) and family == "ConvNext":
        side = resize
        resize, crop = (int(side / config["crop_pct"]), (side, side)) if side < 384 else ((side, side), crop)
    elif isinstance(resize, int) and config.get("use_square_size"):
        resize = resize, resize
    normalizes = config.get("do_normalize", True)
    mean = _per_channel(config["image_mean"] if normalizes else 0)
    std = _per_channel(config["image_std"] if normalizes else 1)
    if config.get("rescale_offset"):
        mean = tuple(each + 1 for each in mean)
    if config.get("include_top"):  # divides once more
        std = tuple(each * (each if normalizes else 1) for each in _per_channel(config["image_std"]))
    return Transform(
        resize=resize,
        crop=(crop, crop) if isinstance(crop, int) else crop,
        resample=FILTERS[config["resample"]],
        scale=float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1.0,
        mean=mean,
        std=std,
        crop_rounds_down=True,
        on_white=bool(config.get("do_convert_rgb")),
    )


def _size(size: Any, square: bool) -> int | tuple[int, int]:
    match size:
        case int():
            return (size, size) if square else size
        case [int(height), int(width)] | {"height": int(height), "width": int(width)}:
            return height, width
        case {"shortest_edge": int(side)} if not size.get("longest_edge"):
            return side
    raise ValueError(f"the size {size} is not supported")


def _per_channel(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values if isinstance(values, list) else [values]))
