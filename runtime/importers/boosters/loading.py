"""Telling a model's file by its start or its name, and opening it with the library that saved it."""

import io
import os
import re
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ModelError
from ..define import ModelFiles, require

SIGNATURES = {
    "lightgbm": rb"(\xef\xbb\xbf)?tree\r?\nversion=",
    "xgboost": rb'\{(\s*"|L\0{7}\x07)learner',
    "catboost": rb"CBM1",
    "catboost's JSON": rb'\{\s*"(ctr_data|features_info)"',
    "lightgbm's dump": rb'\{\s*"name":\s*"tree"',
}
SUFFIXES = {".joblib": "pickle", ".pkl": "pickle", ".pickle": "pickle", ".skops": "skops", ".cbm": "catboost"}
"""A pickle is code, so only a file that is named as one is taken for one."""
MLFLOW = "MLmodel"
EXTRAS = {"pickle": ("joblib", "sklearn"), "skops": ("skops", "sklearn")}


def kind_of(files: ModelFiles) -> str | None:
    path, start = files.source if isinstance(files.source, Path) else Path(), files.read(64)
    by_start = (kind for kind, signature in SIGNATURES.items() if re.match(signature, start))
    return "mlflow" if path.name == MLFLOW else next(by_start, None) or SUFFIXES.get(path.suffix.lower())


class Saved(NamedTuple):
    kind: str
    content: bytes

    def open(self) -> Any:
        """The library's own object."""
        if self.kind == "lightgbm's dump":
            raise ModelError("it is LightGBM's dump_model, which even LightGBM cannot load. Use save_model")
        if self.kind == "catboost's JSON":
            raise ModelError("it is CatBoost's JSON. Save the model as .cbm, which is the default of save_model")
        require(*EXTRAS.get(self.kind, (self.kind, self.kind)))
        try:
            with warnings.catch_warnings(action="ignore"):
                return getattr(self, f"_{self.kind}")()
        except (ModelError, MemoryError):
            raise
        except Exception as error:  # unpickling can raise anything
            raise ModelError(_cause(error)) from error

    def _pickle(self) -> Any:
        return import_module("joblib").load(io.BytesIO(self.content))

    def _skops(self) -> Any:
        skops = import_module("skops.io")
        return skops.loads(self.content, trusted=skops.get_untrusted_types(data=self.content))

    def _lightgbm(self) -> Any:
        """Given `tree_sizes`, it reads the trees on threads, where an error ends the process."""
        text = self.content.decode("utf-8-sig").replace("\r\n", "\n")
        if not re.search(r"\nend of trees\n.*\npandas_categorical:.*\S|\nend of parameters\s*$", text, re.DOTALL):
            raise ModelError("it is cut short")
        return import_module("lightgbm").Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))

    def _xgboost(self) -> Any:
        return import_module("xgboost").Booster(model_file=bytearray(self.content))

    def _catboost(self) -> Any:
        return import_module("catboost").CatBoost().load_model(blob=self.content)

    def _mlflow(self) -> Any:
        """Its content is the path of its folder."""
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        return import_module("mlflow.pyfunc").load_model(os.fsdecode(self.content), suppress_warnings=True)


def _cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"it needs the module {error.name}. Install it, or put it beside the job file"
    if isinstance(error, AttributeError) and "__main__" in str(error):
        return f"it needs code from the script that trained it ({error}). Move that to a module, and save it again"
    reason = str(error).strip().partition("\n")[0]
    return f"it is damaged, or from a version that this one cannot read ({type(error).__name__}: {reason})"
