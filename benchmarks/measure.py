"""What the benchmarks share: timing whole processes, watching their memory, and checking results."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, and so do the peers

HERE = Path(__file__).resolve().parent
BATCHINFER = Path(sys.executable).with_name("batchinfer")
Command = list[str | Path]


@dataclass
class Memory:
    """Peaks in MB. `total` counts shared pages once; `actors` is each actor's private memory, by process id."""

    total: float = 0
    actors: dict[int, float] = field(default_factory=dict)

    def sample(self, driver: psutil.Process) -> None:
        total = 0
        for process in [driver, *driver.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                used = process.memory_full_info()
                total += used.pss / 1e6
                if process.name().startswith("ray::Scoring"):
                    self.actors[process.pid] = max(self.actors.get(process.pid, 0), used.uss / 1e6)
        self.total = max(self.total, total)


def run(command: Command, memory: Memory | None = None) -> float:
    """Seconds for the whole process. Watching memory slows it, so time and memory come from separate runs."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT) as process:
            while memory and process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    memory.sample(process)
                time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} exited with {process.returncode}:\n{log.read()[-4000:]}")
    return seconds


def peak_memory(command: Command) -> Memory:
    run(command, memory := Memory())
    return memory


def interleave(contenders: dict[str, Command | Callable[[], object]], repeats: int) -> dict[str, float]:
    """Each command's or function's median seconds. They take turns, so that noise falls on all alike."""
    rounds = [{name: _seconds(contender) for name, contender in contenders.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in contenders}


def _seconds(contender: Command | Callable[[], object]) -> float:
    if not callable(contender):
        return run(contender)
    start = time.perf_counter()
    contender()
    return time.perf_counter() - start


def compare_with_script(job: Path, script: Command, check: Callable[[], None], repeats: int) -> list[float]:
    """Run both, check their outputs, then time them."""
    run(submit(job))
    run(script)
    check()
    return list(interleave({"job": submit(job), "script": script}, repeats).values())


def submit(job: Path, *flags: str) -> Command:
    return [BATCHINFER, "submit", job, "--overwrite", *flags]


def write_job(folder: Path, source: Path, model: dict | str, keep: list[str]) -> Path:
    """A job that writes to `folder`/output."""
    fields = {"input": str(source), "model": model, "output": {"path": "output", "keep": keep}}
    (folder / "job.yaml").write_text(json.dumps(fields))
    return folder / "job.yaml"


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="batchinfer-benchmark-") as folder:
        yield Path(folder)


def matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A column of numbers, or of equally long lists, with one row for each."""
    values = column.combine_chunks()
    return np.asarray(values.flatten() if pa.types.is_nested(values.type) else values).reshape(len(values), -1)


def require_close(name: str, found: np.ndarray, expected: np.ndarray, tolerance: float = 1e-4) -> float:
    """The worst row's error, relative to its norm. Stops the benchmark if that is over the tolerance."""
    found, expected = (np.atleast_1d(values) for values in (found, expected))
    if found.shape != expected.shape or (expected.dtype.kind != "f" and not np.array_equal(found, expected)):
        sys.exit(f"{name} differs: found {found!r}, expected {expected!r}")
    if expected.dtype.kind != "f":
        return 0
    found, expected = (values.reshape(len(values), -1) for values in (found, expected))
    error = float((np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1).clip(1e-30)).max())
    if not error <= tolerance:
        sys.exit(f"{name} differs by {error:.1e} in its worst row, which is over {tolerance:.0e}")
    return error


def require_every_row(output: Path, rows: int) -> None:
    """Stops the benchmark unless the output's ids count from 0 to `rows`, in order."""
    require_close(f"id in {output}", pq.read_table(output, columns=["id"])["id"].cast(pa.int64()), np.arange(rows))
