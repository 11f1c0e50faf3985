"""Reference operators in plain NumPy: the oracle for tuned kernels, the constant folder, and glue."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
