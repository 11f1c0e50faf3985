"""Running out of memory, and how that is told from a row's own fault."""

import errno
import re
from collections.abc import Iterator

# Anchored, or sought only in one library's errors, since a message may quote a row that says anything.
_IN_ONNX_RUNTIME = r"bad_alloc|bad allocation|Failed to allocate memory|out of memory|ALLOC_FAILED"
_IN_RUNTIME_ERROR = re.compile(
    r"std::bad_alloc$|can't start new thread$|\[enforce fail at .*DefaultCPUAllocator"
    rf"|Error in execution: .*({_IN_ONNX_RUNTIME})"
)
LAST_WORDS = re.compile(
    r"^((\s+what\(\):|libc\+\+abi:|\[.* Unhandled exception:) .*std::bad_alloc|memory allocation of \d+ bytes failed"
    r"|OpenBLAS.*Memory allocation|LLVM ERROR: out of memory|cannot allocate memory for thread-local data)",
    re.MULTILINE,
)
"""What C++, Rust and others print as they end a process for want of memory."""


def is_out_of_memory(error: BaseException) -> bool:
    return any(map(_is_failed_allocation, causes(error)))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then each that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _is_failed_allocation(error: BaseException) -> bool:
    kind = type(error)
    if isinstance(error, MemoryError) or kind.__name__ == "OutOfMemoryError":  # as torch and CuPy call theirs
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if kind is RuntimeError:
        return bool(_IN_RUNTIME_ERROR.match(str(error)))
    return kind.__module__.startswith("onnxruntime") and bool(re.search(_IN_ONNX_RUNTIME, str(error)))


class RowTooLargeError(MemoryError):
    """A call with one row ran out of memory, so a smaller batch is no cure."""
