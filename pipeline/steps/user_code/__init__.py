"""The user's own modules, for a Python step or a plugin: importing them, and finding all that they import."""

from .importing import UserCode, digest_sources, import_plugin, import_step, import_users, importable
from .modules import Module, as_loaded, is_installed, modules_named_by, reached_from
