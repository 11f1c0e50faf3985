"""Where tensors live: shared weights, the arena's layout, and kernels' workspaces."""

import math
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

ALIGNMENT = 64  # a vector load that straddles two cache lines costs double
MOST_RECYCLED, MOST_RECYCLED_BYTES = 64, 256 << 20


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def allocate(size_bytes: int, purpose: str) -> np.ndarray:
    try:
        spare = np.empty(size_bytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError) as error:
        raise MemoryError(f"Cannot allocate {size_bytes:,} bytes for {purpose}.") from error
    start = -spare.ctypes.data % ALIGNMENT
    return spare[start : start + size_bytes]


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return allocate(math.prod(shape) * dtype.itemsize, "a weight").view(dtype).reshape(shape)


class Weight:
    """A read-only array. It pickles as an Arrow tensor, which Ray's object store maps into each actor with no copy."""

    def __init__(self, array: np.ndarray) -> None:
        is_unfit = array.ctypes.data % ALIGNMENT or not array.flags.c_contiguous or _is_of_a_file(array)
        if is_unfit and not array.dtype.hasobject:
            aligned = aligned_empty(array.shape, array.dtype)
            aligned[...] = array
            array = aligned
        self.array = array.view()
        self.array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.array.dtype.hasobject or self.array.nbytes < 4096:
            return Weight, (self.array,)
        import pyarrow as pa

        tensor = pa.Tensor.from_numpy(self.array.reshape(-1).view(np.uint8))
        buffer = pa.allocate_buffer(pa.ipc.get_tensor_size(tensor))
        pa.ipc.write_tensor(tensor, pa.FixedSizeBufferWriter(buffer))
        return _map_weight, (buffer, self.array.dtype, self.array.shape)


def _is_of_a_file(array: Any) -> bool:
    """A model's own file may be written over while the model runs."""
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and _is_of_a_file(array.base))


def _map_weight(buffer: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Weight:
    import pyarrow as pa

    return Weight(pa.ipc.read_tensor(pa.BufferReader(buffer)).to_numpy().view(dtype).reshape(shape))


class Workspace:
    """A kernel's temporary memory: its own, or borrowed from the engine's one scratch buffer."""

    def __init__(self, lender: "Workspace | None" = None) -> None:
        self._lender = lender
        self._own = np.empty(0, np.uint8)

    @property
    def buffer(self) -> np.ndarray:
        return self._lender.buffer if self._lender else self._own

    def reserve(self, size_bytes: int, kernel: str) -> None:
        if size_bytes > self.buffer.size:
            (self._lender or self)._own = allocate(size_bytes, f"the workspace of {kernel}")

    def release(self) -> None:
        self._own = np.empty(0, np.uint8)


class Recycler:
    """Memory for a caller, used again once they let go of it. New pages cost more than a light model does."""

    def __init__(self, purpose: str) -> None:
        self._purpose, self._given, self._bytes = purpose, deque[np.ndarray](), 0

    def take(self, size_bytes: int) -> np.ndarray:
        """Callers let go of the latest or of the oldest, so only those are looked at."""
        given, buffer = self._given, None
        while buffer is None and (ends := [end for end in (-1, 0) if given and _is_free(given[end])]):
            free = given.pop() if ends[0] else given.popleft()
            self._bytes -= free.size
            buffer = free if size_bytes <= free.size <= 2 * size_bytes else None
        given.append(buffer := allocate(size_bytes, self._purpose) if buffer is None else buffer)
        self._bytes += buffer.size
        while len(given) > MOST_RECYCLED or (len(given) > 1 and self._bytes > MOST_RECYCLED_BYTES):
            self._bytes -= given.popleft().size
        return buffer[:size_bytes]


def _is_free(buffer: np.ndarray) -> bool:
    return sys.getrefcount(buffer.base) <= 2  # the buffer's own, and this call's


@dataclass
class Block:
    """Memory that is needed from step `first` to step `last`, both included."""

    size_bytes: int
    first: int
    last: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + round_up(self.size_bytes, ALIGNMENT)


def place(blocks: Iterable[Block], fixed: Sequence[Block] = ()) -> int:
    """Give each block the lowest offset that is free for its whole life, largest first. Returns the arena's size."""
    placed = list(fixed)
    for block in sorted(blocks, key=lambda block: -block.size_bytes):
        block.offset = 0
        alive = [other for other in placed if other.first <= block.last and block.first <= other.last]
        for other in sorted(alive, key=lambda other: other.offset):
            if block.end <= other.offset:
                break
            block.offset = max(block.offset, other.end)
        placed.append(block)
    return max((block.end for block in placed), default=0)
