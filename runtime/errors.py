"""What a user of the engine can cause."""


class ModelError(Exception):
    """A model cannot be read or prepared."""


class RunError(Exception):
    """A run was given the wrong inputs, or a kernel failed."""
