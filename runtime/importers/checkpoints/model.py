"""From a checkpoint's files to a graph: built here for the BERT family, and exported by torch for any other."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...editing import GraphBuilder
from ...errors import ModelError
from ...ir import Facts, Graph, Original
from ..define import ModelFiles, load_graph, require
from .encoder import Encoder, is_known
from .in_torch import TorchModel
from .tasks import facts_of, is_pooled, read_json
from .weights import INDEX, Tensors, weight_files


def import_checkpoint(files: ModelFiles) -> Graph:
    try:
        config = read_json(files.source)
        facts, paths = facts_of(config, files), weight_files(files)
        tensors = Tensors(*(path for name, path in paths.items() if name != INDEX))
        task = "embedding" if is_pooled(files) else facts.task or ""
        if is_known(config):
            graph = Encoder(config, tensors).graph(task)
            graph.facts = replace(facts, notes=[f"a checkpoint of {config['model_type']}, on our own engine"])
            return graph
        model = TorchModel({"config.json": files.source} | paths, task, facts.medium or "", _example(files))
        graph = files.keep(f"export {model.task} {model.medium} {model.example}", partial(_exported, model, config))
        assert graph.facts.original
        original = replace(graph.facts.original, program=model)
        graph.facts = replace(
            facts, labels=facts.labels or graph.facts.labels, original=original, notes=graph.facts.notes
        )
        return graph
    except ModelError as error:
        raise ModelError(f"Cannot load {files.name.removesuffix('/config.json')}: {str(error).rstrip('.')}.") from error
    except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise ModelError(f"Cannot load {files.name}: it is damaged, or does not fit the weights ({reason}).") from error


def _example(files: ModelFiles) -> tuple[int, int] | None:
    """The height and width of an image, if the checkpoint's processor gives all the same."""
    config, processor = read_json(files.source), read_json(files.peek("preprocessor_config.json"))
    if timm := config.get("pretrained_cfg"):
        return timm["input_size"][1], timm["input_size"][2]
    processor = read_json(files.peek("processor_config.json")).get("image_processor", processor)
    match (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get("size"):
        case {"height": int(height), "width": int(width)}:
            return height, width
        case int(side) | {"shortest_edge": int(side), "longest_edge": None} if not processor.get("max_size"):
            return side, side
        case {"shortest_edge": int(side)} as size if len(size) == 1:
            return side, side
    side = config.get("vision_config", config).get("image_size")
    return (side, side) if isinstance(side, int) and not processor.get("size") else None


def _exported(model: TorchModel, config: dict) -> Graph:
    """In a process of its own, which reaches no network, and takes torch's memory and noise with it when it ends."""
    needs_timm = "pretrained_cfg" in config or config.get("use_timm_backbone") or config.get("backbone")
    for module in ("torch", "transformers", "onnxscript", *["timm"] * bool(needs_timm)):
        require(module, "torch")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.pickle").write_bytes(pickle.dumps(model))
        command = [sys.executable, "-m", f"{__package__}.exporting", folder]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONSAFEPATH": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
        report = read_json(path) if (path := Path(folder, "report.json")).exists() else {}
        if done.returncode or "error" in report:
            reason = report.get("error") or f"it ended with code {done.returncode}: {done.stderr.strip()[-300:]}"
            raise ModelError(reason)
        graph = load_graph(Path(folder, "model.onnx"))
    build, inputs = GraphBuilder(graph), []
    for value in graph.inputs:  # a job may put nodes in front of an input, but this stays
        readers, value.consumers = value.consumers, []
        inputs.append(fed := build.op("Identity", value))
        for node in readers:
            node.inputs = [fed if each is value else each for each in node.inputs]
        fed.consumers = readers
    graph.facts = Facts(labels={"logits": report["labels"]} if report["labels"] else {})
    graph.facts.original = Original("torch", model, [x.name for x in inputs], [y.name for y in graph.outputs])
    graph.facts.notes = [f"a checkpoint of {config.get('model_type', 'timm')}, exported by torch and kept in the cache"]
    return graph
