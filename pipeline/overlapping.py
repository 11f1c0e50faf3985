"""A process-wide setting that several threads need for a while."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class Overlapping:
    """A context that the first thread to come enters, and the last to go leaves.

    Were each to enter its own, the last would put back what it had found: the setting of another.
    """

    def __init__(self, setting: Callable[[], AbstractContextManager[object]]) -> None:
        self._setting, self._undo = setting, ExitStack()
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.enter_context(self._setting())
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()
