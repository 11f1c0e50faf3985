"""Folders that are more than their files, as a log or a manifest says which of those hold the rows."""

import pkgutil
from importlib import import_module

from .table import TABLES, Found, Snapshot, library, open_snapshot

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
