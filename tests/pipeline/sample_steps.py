"""Python steps that misbehave on request. Their files keep count across processes."""

import ctypes
import logging
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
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


def computes(batch, seconds, how):
    """Row 0 takes about so many seconds."""
    if 0 in ids(batch).to_pylist():
        if how == "in a child":
            spin = f"import time\nend = time.monotonic() + {seconds}\nwhile time.monotonic() < end: pass"
            subprocess.run([sys.executable, "-S", "-c", spin], check=True)
        elif how == "holding the GIL":
            started = time.monotonic()
            sum(range(10**7))
            sum(range(int(10**7 * seconds / (time.monotonic() - started))))
    return double(batch)


def chatters(batch):
    if 0 in ids(batch).to_pylist():
        print("to stdout \x1b[2J[bold]")
        print("to stderr", file=sys.stderr)
        logging.getLogger("mine").warning("to a logger")
        os.system("echo from a child")
        ctypes.CDLL(None).printf(b"from C\n")
    return double(batch, raises=[3, 4, 7])


def hungry(batch, most_rows, aborts=False):
    """More rows than `most_rows` take more address space than is left."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (4 << 30), limits[1]))
    try:
        size = (8 << 30) * (len(batch) > most_rows)
        if aborts:
            ctypes.CDLL("libstdc++.so.6")._Znwm(ctypes.c_size_t(size))  # operator new
        np.empty(size, np.uint8)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return double(batch)
