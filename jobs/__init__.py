"""What the user says: the job file, the Python API and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..pipeline.errors import JobError, SpecError, check_system

if TYPE_CHECKING:
    from .handle import JobHandle, TooManyRejectedError
    from .job import Job
    from .table_scorer import RejectedRowsError

__all__ = ["Job", "JobError", "JobHandle", "RejectedRowsError", "SpecError", "TooManyRejectedError"]


def __getattr__(name: str) -> Any:
    # The command line lives in this package, and `--help` should not wait for the libraries that jobs need.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    check_system()
    module = {"Job": ".job", "RejectedRowsError": ".table_scorer"}.get(name, ".handle")
    return getattr(import_module(module, __name__), name)
