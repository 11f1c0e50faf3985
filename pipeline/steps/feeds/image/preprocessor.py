"""How a model's own files say that images are prepared, read as transformers' PIL-based processors read them."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ....errors import SpecError
from ....storage import config_beside, find_beside, read_config

UNFIT = (SpecError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What reading a file that cannot be followed raises."""
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers

COMMON = {"size": 224, "crop_size": 224, "resample": 3, "image_mean": 0.5, "image_std": 0.5, "rescale_factor": 1 / 255}
COMMON |= dict.fromkeys(["do_resize", "do_rescale", "do_normalize", "default_to_square"], True)
CROPPED = {"default_to_square": False, "do_center_crop": True}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
OPENAI = {
    "do_convert_rgb": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
MOBILENET = CROPPED | {"size": 256, "resample": 2}
DETR = IMAGENET | {"size": 800, "max_size": 1333, "resample": 2, "default_to_square": False}
TIMM = {"mean": IMAGENET["image_mean"], "std": IMAGENET["image_std"], "interpolation": "bicubic"}

# What a config leaves out depends on the class that reads it.
DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {},
    "Bit": CROPPED | OPENAI,
    "Blip": OPENAI | {"size": 384},
    "ChineseCLIP": CROPPED | OPENAI,
    "CLIP": CROPPED | OPENAI | {"use_square_size": False},
    "ConvNext": {"size": 384, "default_to_square": False, "crop_pct": 0.875},
    **dict.fromkeys(("ConditionalDetr", "DeformableDetr", "Detr", "Yolos"), DETR),
    "DeiT": {"size": 256, "do_center_crop": True},
    "EfficientNet": {"size": 346, "crop_size": 289, "include_top": True, "rescale_offset": False},
    "Levit": CROPPED | IMAGENET,
    "MobileNetV1": MOBILENET,
    "MobileNetV2": MOBILENET,
    "MobileViT": CROPPED | {"crop_size": 256, "do_flip_channel_order": True},
    "PoolFormer": CROPPED | IMAGENET | {"crop_pct": 0.9},
    "Pvt": IMAGENET,
    "RTDetr": IMAGENET | {"size": 640, "resample": 2, "do_normalize": False},
    "Segformer": IMAGENET | {"size": 512, "resample": 2},
    "Siglip": {"default_to_square": False, "do_convert_rgb": True, "size": {"height": 224, "width": 224}},
    "ViT": {"resample": 2},
}
# Only a class with a default for one of these reads it.
OWN_KEYS = {"use_square_size", "include_top", "rescale_offset", "do_flip_channel_order"}
UNCROPPED = ("ConditionalDetr", "DeformableDetr", "Detr", "RTDetr", "Segformer", "Yolos")
NEVER_READ = {"MobileViT": {"do_normalize": False}} | {family: {"do_center_crop": False} for family in UNCROPPED}

# A config that names no class is read by that of the model's type: its namesake, or else the one given here.
BORROWERS = {
    "Beit": ["data2vec-vision"],
    "Bit": ["dinov2", "focalnet", "hiera"],
    "CLIP": ["aimv2", "altclip", "groupvit", "metaclip_2", "mlcd"],
    "ConvNext": ["convnextv2", "cvt", "regnet", "resnet"],
    "Detr": ["table-transformer"],
    "EfficientNet": ["align"],
    "MobileViT": ["mobilevitv2"],
    "Pvt": ["pvt_v2"],
    "Segformer": ["upernet"],
    "ViT": ["clipseg", "dinat", "ijepa", "swiftformer", "swin", "swinv2", "vit_mae", "vit_msn"],
}
# In transformers' order, each with the key that must be in it, if any.
FILES = {"processor_config.json": "image_processor", "preprocessor_config.json": None, "config.json": "pretrained_cfg"}


@dataclass(frozen=True)
class Transform:
    """A pixel is `(value * scale - mean) / std` of the resized and cropped image. Sizes are height, width."""

    resize: int | tuple[int, int] | None = None
    """One number is the shorter side."""
    crop: tuple[int, int] | None = None
    resample: str = "bilinear"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    crop_rounds_down: bool = False
    """As Hugging Face's does, where the margin is odd. torchvision's rounds to even."""
    on_white: bool = False
    """Whether transparency shows a white ground, or is dropped."""
    grey: bool = False
    bgr: bool = field(default=False, repr=False)
    longest: int | None = field(default=None, repr=False)
    """The most that the longer side may become."""
    multiple: int = field(default=1, repr=False)
    """Each side is rounded down to one of this."""

    def __str__(self) -> str:
        """As stored fingerprints have it."""
        return repr(self) + ", BGR" * self.bgr + f", {self.longest}, {self.multiple}" * bool(self.longest)

    @property
    def size(self) -> tuple[int, int] | None:
        return self.crop or (None if isinstance(self.resize, int) else self.resize)

    def resized(self, width: int, height: int) -> tuple[int, int]:
        """Width and height. Without a resize, those of what the model gets."""
        if isinstance(self.resize, int) and self.longest:
            low, high = sorted((width, height))
            side = self.longest * low / high if high / low * self.resize > self.longest else self.resize
            sides = (low, high) if low == round(side) else (round(side), int(side * high / low))
            low, high = (max(each - each % self.multiple, self.multiple) for each in sides)
            return (low, high) if width < height else (high, low)
        if isinstance(self.resize, int):
            return self.resize * width // min(width, height), self.resize * height // min(width, height)
        height, width = self.resize or self.crop or (height, width)
        return width, height


def find_preprocessor(model_path: str) -> Path | None:
    for name, key in FILES.items():
        if (path := find_beside(name, model_path)) and (not key or read_config(path).get(key) is not None):
            return path
    return None


def read_transform(config: dict[str, Any], model_path: str) -> Transform:
    if "pretrained_cfg" in config:
        return _timm_transform(TIMM | config["pretrained_cfg"])
    config = dict(config.get("image_processor") or config)
    family = _named_family(config) or _model_family(config, model_path) or _likely_family(config)
    defaults = _defaults(family)
    stated = {  # a switch that is null is off
        key: value
        for key, value in config.items()
        if (key in defaults or key not in OWN_KEYS) and (value is not None or isinstance(defaults.get(key), bool))
    }
    stated |= NEVER_READ.get(family, {})
    if not stated.get("do_rescale", True):
        stated["rescale_offset"] = False
    return _transform(family, defaults | stated)


def read_at_face_value(config: dict[str, Any]) -> Transform:
    """By its own keys alone, whichever class they are meant for."""
    config = {key: value for key, value in config.items() if value is not None}
    family = _named_family(config) or _likely_family(config)
    return _transform(family, _defaults(family) | config)


def _model_family(config: dict[str, Any], model_path: str) -> str:
    if any("Image" in key or "Feature" in key for key in config.get("auto_map", {})):
        raise ValueError("its processor is code of the model's own")
    model = config_beside("config.json", model_path)
    kind = model.get("model_type", "")
    fitting = (each for each in DEFAULTS if each.lower() == kind.replace("_", "") or kind in BORROWERS.get(each, ()))
    return _named_family(model) or next(fitting, kind)


def _named_family(config: dict[str, Any]) -> str:
    name = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    return re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", name)


def _likely_family(config: dict[str, Any]) -> str:
    return "ViT" if config.get("crop_pct") is None else "ConvNext"


def _defaults(family: str) -> dict[str, Any]:
    if family not in DEFAULTS:
        raise ValueError(f"the processor for {family} is not among those that are known ({', '.join(DEFAULTS)})")
    return COMMON | DEFAULTS[family]


def _transform(family: str, config: dict[str, Any]) -> Transform:
    if "max_size" in DEFAULTS[family] and not config.get("pad_size"):
        return _detr_transform(family, config)
    resize, crop = _geometry(family, config)
    normalizes = config["do_normalize"]
    mean = _per_channel(config["image_mean"] if normalizes else 0)
    std = _per_channel(config["image_std"] if normalizes else 1)
    if config.get("rescale_offset"):
        mean = tuple(each + 1 for each in mean)
    if config.get("include_top"):  # divides once more
        std = tuple(each * (each if normalizes else 1) for each in _per_channel(config["image_std"]))
    if not all(std):
        raise ValueError("image_std is 0")
    scale = float(config["rescale_factor"]) if config["do_rescale"] else 1.0
    colours = {"on_white": bool(config.get("do_convert_rgb")), "bgr": bool(config.get("do_flip_channel_order"))}
    transform = Transform(resize, crop, _filter(config["resample"]), scale, mean, std, crop_rounds_down=True, **colours)
    padded = _size(config["pad_size"], square=True) if config.get("pad_size") else transform.size
    if config.get("do_pad") and (not padded or padded != transform.size):
        raise ValueError("padding (do_pad) is not supported")
    return transform


def _detr_transform(family: str, config: dict[str, Any]) -> Transform:
    """It pads only to the largest image of a batch, and an image is scored as if alone."""
    size, longest = config["size"], config["max_size"]
    if isinstance(size, dict) and "shortest_edge" in size:
        size, longest = size["shortest_edge"], size.get("longest_edge")
    plain = _transform("ViT", config | {"size": size, "do_pad": False, "default_to_square": False})
    return replace(
        plain, longest=longest if isinstance(plain.resize, int) else None, multiple=16 if family == "Yolos" else 1
    )


def _geometry(family: str, config: dict[str, Any]) -> tuple[int | tuple[int, int] | None, tuple[int, int] | None]:
    """What images are resized to, and then cropped to."""
    crop = _size(config["crop_size"], square=True) if config.get("do_center_crop") else None
    crop = (crop, crop) if isinstance(crop, int) else crop
    match family, _size(config["size"], config["default_to_square"]) if config["do_resize"] else None:
        case "ConvNext", int(side) if side < 384:
            if crop not in (None, (side, side)):
                raise ValueError("a second crop (do_center_crop) is not supported")
            return int(side / config["crop_pct"]), (side, side)
        case _, int(side) if family == "ConvNext" or config.get("use_square_size"):
            return (side, side), crop
        case "Levit", int(side):
            return int(256 / 224 * side), crop
        case "PoolFormer", int(side):
            return int(side / config["crop_pct"]), crop
        case "PoolFormer", (height, width):
            wider = int(height / config["crop_pct"]), int(width / config["crop_pct"])
            return wider[0] if height == width else wider, crop
        case _, size:
            return size, crop


def _timm_transform(config: dict[str, Any]) -> Transform:
    """timm's transform for evaluation, which is made of torchvision's."""
    _channels, height, width = config["input_size"]
    share, mode = config.get("crop_pct") or 0.875, config.get("crop_mode") or "center"
    if mode != "squash" and (mode == "border" or height != width):
        raise ValueError(f"crop_mode {mode} is not supported for a size of {[height, width]}")
    resize = (int(height / share), int(width / share)) if mode == "squash" else int(height / share)
    mean, std = _per_channel(config["mean"]), _per_channel(config["std"])
    return Transform(resize, (height, width), _filter(config["interpolation"]), mean=mean, std=std)


def _filter(resample: Any) -> str:
    if resample not in (*FILTERS, *range(len(FILTERS))):
        raise ValueError(f"the resampling filter {resample!r} is not supported")
    return resample if resample in FILTERS else FILTERS[resample]


def _size(size: Any, square: bool) -> int | tuple[int, int]:
    match size:
        case int() if size > 0:
            return (size, size) if square else size
        case [int(height), int(width)] | {"height": int(height), "width": int(width)} if min(height, width) > 0:
            return height, width
        case {"shortest_edge": int(side)} if side > 0 and not size.get("longest_edge"):
            return side
    raise ValueError(f"the size {size} is not supported")


def _per_channel(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values if isinstance(values, list) else [values]))
