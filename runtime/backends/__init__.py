"""The ways to run a graph's nodes. Importing a module here registers its back end and its kernels."""

import importlib
import pkgutil

from .define import BACKENDS, Backend, Request

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
