"""An MLflow folder: the model file that one of its flavors names, and the columns of its signature."""

import json
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ...errors import ModelError
from ...ir import Field
from ..define import ModelFiles
from .loading import Saved, kind_of

FLAVORS = {"sklearn": "pickled_model", "lightgbm": "data", "xgboost": "data", "catboost": "data"}
"""With the key that names the file."""
TYPES = {"integer": "int32", "long": "int64", "float": "float32", "double": "float64"}


def unpack(files: ModelFiles) -> tuple[Saved, list[Field]]:
    """Any other flavor, and any model with its own code, is left to MLflow."""
    try:
        saved = YAML(typ="safe", pure=True).load(files.read())
        flavors, inputs = saved["flavors"], json.loads((saved.get("signature") or {}).get("inputs") or "[]")
        fields = [_field(each) for each in inputs if _is_column(each)]
        flavor = next((name for name in FLAVORS if name in flavors and not flavors[name].get("code")), None)
        name = flavor and flavors[flavor][FLAVORS[flavor]]
    except (YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"it is no valid MLmodel file ({type(error).__name__}: {error})") from error
    if name:
        inner = ModelFiles(files.beside(name), name)
        return Saved(kind_of(inner) or "pickle", inner.read()), fields
    if files.fetch:
        raise ModelError("MLflow itself must run this model, and so needs its folder on a disk. Copy it to one")
    folder = files.source.parent
    files.companions |= {str(path.relative_to(folder)): path for path in folder.rglob("*") if _is_content(path)}
    return Saved("mlflow", bytes(folder)), fields


def _is_column(entry: dict[str, Any]) -> bool:
    return "name" in entry and entry["type"] != "tensor"


def _field(entry: dict[str, Any]) -> Field:
    dtype = TYPES.get(entry["type"])
    kind = "number" if dtype else "text" if entry["type"] == "string" else None
    return Field(name=str(entry["name"]), kind=kind, dtype=dtype, input="x")


def _is_content(path: Any) -> bool:
    return path.is_file() and path.suffix != ".pyc"
