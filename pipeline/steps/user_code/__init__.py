"""The user's own modules, for a Python step or a plugin: importing them, and finding all that they import."""

from .importing import UserCode, digest_sources, import_plugin, import_step
from .modules import Module, Place, as_loaded, is_installed, reached_from

__all__ = [
    "Module", "Place", "UserCode", "as_loaded", "digest_sources", "import_plugin", "import_step", "is_installed",
    "reached_from",
]  # fmt: skip
