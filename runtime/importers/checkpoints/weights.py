"""The tensors of safetensors files, mapped, so that each is read only when it is used."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ...errors import ModelError
from ...operators.networks.fused import from_bfloat16
from ..define import ModelFiles

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Tensors(Mapping[str, np.ndarray]):
    """As float32."""

    def __init__(self, *paths: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self._stored = {}
        for path in paths:
            try:
                safe_open(path, "numpy")  # which checks every offset and size
            except SafetensorError as error:
                raise ModelError(f"{path} is damaged: {error}") from error
            content = np.memmap(path, np.uint8, "r")
            start = 8 + int.from_bytes(content[:8], "little")
            for name, entry in json.loads(bytes(content[8:start])).items():
                if name != "__metadata__":
                    self._stored[name] = entry, content[start:][slice(*entry["data_offsets"])]

    def __getitem__(self, name: str) -> np.ndarray:
        return from_bfloat16(self.stored(name)).astype(np.float32, copy=False)

    def stored(self, name: str) -> np.ndarray:
        """In its own type, which for bfloat16 is uint16."""
        entry, data = self._stored[name]
        if entry["dtype"] not in FLOATS:
            raise ModelError(f"its weight {name} is {entry['dtype']}, and quantized checkpoints are not supported")
        return np.frombuffer(data, FLOATS[entry["dtype"]]).reshape(entry["shape"])

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def weight_files(files: ModelFiles) -> dict[str, Path]:
    """By name, with the index if there is one."""
    if single := files.optional(SINGLE):
        return {SINGLE: single}
    if not (index := files.optional(INDEX)):
        raise ModelError(
            f"it has no {SINGLE}. Weights in a pickle, such as pytorch_model.bin, are never read: load the model with "
            "its own library and save it again, or name its ONNX file"
        )
    names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    return {INDEX: index} | {name: files.beside(name) for name in names}
