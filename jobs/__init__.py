"""What the user says: the job file, the Python API and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..pipeline.errors import JobError, SpecError, check_system

if TYPE_CHECKING:
    from .handle import JobHandle, TooManyRejectedError
    from .job import Job
    from .table_scorer import RejectedRowsError

__all__ = ["Job", "JobError", "JobHandle", "RejectedRowsError", "SpecError", "TooManyRejectedError"]

_MODULES = {
    "Job": ".job",
    "JobHandle": ".handle",
    "RejectedRowsError": ".table_scorer",
    "TooManyRejectedError": ".handle",
}


def __getattr__(name: str) -> Any:
    # The command line lives in this package, and `--help` should not wait for the libraries that jobs need.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    check_system()
    return getattr(import_module(_MODULES[name], __name__), name)
