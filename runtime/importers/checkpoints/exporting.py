"""A program that exports a checkpoint. Its folder holds `job.pickle`, and gets `model.onnx` and `report.json`."""

import json
import pickle
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from ...errors import ModelError
from .in_torch import TorchModel

EXAMPLE_TOKENS, EXAMPLE_IMAGE = 19, (416, 608)


def export(model: TorchModel, folder: Path) -> dict[str, Any]:
    torch, (module, names) = import_module("torch"), model.load()
    config = module.model.config
    if model.medium == "text":
        mask = (torch.arange(EXAMPLE_TOKENS) < torch.tensor([[EXAMPLE_TOKENS], [7]])).long()
        examples, axes = [mask * 5, mask, mask * 0][: len(names)], {0: "rows", 1: "tokens"}
    else:
        examples = [torch.zeros(2, getattr(config, "num_channels", 3), *(model.example or EXAMPLE_IMAGE))]
        axes = {0: "rows"} | ({} if model.example else {2: "height", 3: "width"})
    options = {"input_names": names, "output_names": model.outputs, "dynamic_shapes": ((axes,) * len(names),)}
    torch.onnx.export(module, tuple(examples), folder / "model.onnx", dynamo=True, opset_version=20, **options)
    labels = getattr(config, "id2label", None) if model.task == "classes" else None
    return {"labels": [str(labels[at]) for at in range(len(labels))] if labels else None}


def main(folder: Path) -> None:
    try:
        report = export(pickle.loads((folder / "job.pickle").read_bytes()), folder)
    except ModelError as error:
        report = {"error": str(error)}
    except Exception as error:
        while error.__cause__:
            error = error.__cause__
        reason = str(error).strip().partition("\n")[0]
        report = {"error": f"torch cannot export it ({type(error).__name__}: {reason})"}
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
