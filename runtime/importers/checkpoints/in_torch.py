"""A checkpoint as transformers runs it: to export it, and to prove that export."""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError

CLASSES = {
    ("classes", "image"): "AutoModelForImageClassification",
    ("score", "image"): "AutoModelForImageClassification",
    ("objects", "image"): "AutoModelForObjectDetection",
    ("entities", "text"): "AutoModelForTokenClassification",
    **{(task, "text"): "AutoModelForSequenceClassification" for task in ("classes", "score", "pairs")},
}


@dataclass(frozen=True)
class TorchModel:
    files: dict[str, Path]
    """By name. No other file of the checkpoint is seen, so neither its code nor a pickle can be loaded."""
    task: str
    medium: str
    example: tuple[int, int] | None
    """The size of every image, if they have one."""

    def open(self, threads: int) -> Callable[..., Sequence[np.ndarray]]:
        torch, (module, _) = import_module("torch"), self.load()

        def run(*inputs: np.ndarray) -> list[np.ndarray]:
            with torch.inference_mode():
                return [each.numpy() for each in module(*map(torch.tensor, inputs))]

        return run

    @property
    def outputs(self) -> list[str]:
        if self.task == "embedding":
            return ["last_hidden_state" if self.medium == "text" else "embedding"]
        return ["logits", "pred_boxes"] if self.task == "objects" else ["logits"]

    def load(self) -> tuple[Any, list[str]]:
        """A module from the inputs in order to `outputs`, and the names of those inputs."""
        torch, (model, missing), outputs = import_module("torch"), self._pretrained(), self.outputs
        if lacking := [name for name in missing if not ("pooler" in name and self.task == "embedding")]:
            raise ModelError(f"it has no weight {lacking[0]}, which its config.json calls for")
        if self.medium == "text":
            model = model.get_encoder() if self.task == "embedding" and model.config.is_encoder_decoder else model
            takes_types = "token_type_ids" in inspect.signature(model.forward).parameters
            names = ["input_ids", "attention_mask"]
            names += ["token_type_ids"] * (takes_types and getattr(model.config, "type_vocab_size", 0) > 1)
        else:
            names = ["pixel_values"]

        class Plain(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = model

            def forward(self, *inputs: Any) -> list[Any]:
                call = getattr(model, "get_image_features", model) if outputs == ["embedding"] else model
                found = call(**dict(zip(names, inputs, strict=True)))
                return [_embedding(found, bool(missing)) if name == "embedding" else found[name] for name in outputs]

        return Plain().eval(), names

    def _pretrained(self) -> tuple[Any, list[str]]:
        transformers = import_module("transformers")
        safely = {"local_files_only": True, "trust_remote_code": False}
        with tempfile.TemporaryDirectory() as folder:
            for name, path in self.files.items():
                Path(folder, name).symlink_to(path.resolve(strict=True))
            config = transformers.AutoConfig.from_pretrained(folder, **safely)
            config.use_pretrained_backbone = config.use_cache = False  # the checkpoint has those weights
            kind = getattr(transformers, CLASSES.get((self.task, self.medium), "AutoModel"))
            stated = (config.architectures or [""])[0]
            kind = getattr(transformers, stated) if stated.endswith(("WithProjection", "EncoderModel")) else kind
            options = {"dtype": "float32", "attn_implementation": "eager", "use_safetensors": True}
            model, report = kind.from_pretrained(folder, config=config, output_loading_info=True, **options, **safely)
        return model, sorted(report["missing_keys"])


def _embedding(found: Any, lacks_pooler: bool) -> Any:
    """Of an image: what the model pools, or else its first token."""
    if not hasattr(found, "get"):
        return found
    for name in ("image_embeds", *["pooler_output"] * (not lacks_pooler)):
        if found.get(name) is not None:
            return found[name].flatten(1)
    return found["last_hidden_state"][:, 0]
