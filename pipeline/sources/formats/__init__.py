"""File formats. Each module here that subclasses `Format` is one, and is found by being here."""

import pkgutil
from importlib import import_module

from .format import (
    FORMATS,
    NEVER_CHANGES,
    Format,
    FormatOptions,
    Hints,
    InputFile,
    Request,
    for_each,
    format_of,
    partition_of,
)

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
