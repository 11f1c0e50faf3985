"""Python steps that misbehave on request. Their files keep count across processes."""

import os
import signal
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc


class Death(BaseException):
    """Ends a worker of the in-process pool, as a segfault would end a real one."""


def ids(batch):
    return batch["id"].cast(pa.int64())


def double(batch, raises=(), dies=(), kills=(), seconds_per_row=0.0):
    present = set(ids(batch).to_pylist())
    if present.intersection(kills):
        os.kill(os.getpid(), signal.SIGKILL)
    if present.intersection(dies):
        raise Death
    if bad := present.intersection(raises):
        raise ValueError(f"cannot score {min(bad)}")
    time.sleep(seconds_per_row * len(batch))
    return {"score": pc.multiply(ids(batch), 2)}


def gated(batch, folder, after):
    """Leaves its pid in `folder`. Rows from `after` on wait until there is a file `open` there."""
    if pc.max(ids(batch)).as_py() >= after:
        Path(folder, f"{os.getpid()}.pid").touch()
        while not Path(folder, "open").exists():
            time.sleep(0.02)
    return double(batch)
