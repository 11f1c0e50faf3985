"""Model formats. Importing a module here registers its importer, which imports what it needs only to load a model."""

import importlib
import pkgutil

from .define import load_graph

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
