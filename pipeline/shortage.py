"""Running out of memory: how it is told from a row's own fault, and how a job then makes do with less."""

import errno
import math
import re
import time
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

SHRINK = 8  # each step down costs a process, so take few
CALM_SECONDS = 30.0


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


class Ration:
    """The most workers, and rows in a call, that memory allows. Both grow again while all is calm, ever more warily."""

    def __init__(self) -> None:
        self.workers = self.rows = math.inf
        self._calm_seconds, self._changed_at, self._has_grown = CALM_SECONDS, -math.inf, False

    @property
    def is_tight(self) -> bool:
        return time.monotonic() - self._changed_at < self._calm_seconds

    def shrink(self, workers: int, rows_failed: float = math.inf) -> None:
        self.workers = min(self.workers, max(1, workers))
        self.rows = min(self.rows, max(1, rows_failed / SHRINK))
        self._calm_seconds *= 1 + self._has_grown
        self._changed_at, self._has_grown = time.monotonic(), False

    def grow(self) -> None:
        if self.workers < math.inf and not self.is_tight:
            self.workers, self.rows = self.workers + max(1, self.workers // 4), 2 * self.rows
            self._changed_at, self._has_grown = time.monotonic(), True
