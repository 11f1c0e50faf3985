"""The kinds of destination. Each module here is found by its subclass of Destination."""

import pkgutil
from importlib import import_module

from .destination import Destination, OutputOptions

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
