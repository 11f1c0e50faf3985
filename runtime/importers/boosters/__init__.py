"""Models of tables: LightGBM, XGBoost, CatBoost and scikit-learn, in their own files or in an MLflow folder."""

from ...ir import Graph
from ..define import ModelFiles, importer
from .loading import kind_of


@importer(lambda files: kind_of(files) is not None)
def load_booster(files: ModelFiles) -> Graph:
    from .model import import_model

    return import_model(files)
