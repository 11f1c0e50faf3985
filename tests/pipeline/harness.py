"""Small jobs, what must hold of their outputs, and a pool of real scorers that needs no Ray."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from batchinfer.pipeline import run
from batchinfer.pipeline.options import JobOptions
from batchinfer.pipeline.schedule import Chunk, Pool, WorkerDiedError
from batchinfer.pipeline.sources import Streamer
from batchinfer.pipeline.steps import step_kinds
from batchinfer.pipeline.workers.loop import ShardScorer

from . import sample_steps as steps


def write_ids(path, ids, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": pa.array(ids, pa.int64())})
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pq.write_table)(table, path, **options)


def write_files(folder, sizes, suffix=".parquet", **options):
    """Files `00`, `01`... under `folder`/in, whose ids count from 0. Returns all the ids."""
    for number, stop in enumerate(np.cumsum(sizes)):
        write_ids(folder / "in" / f"{number:02}{suffix}", range(stop - sizes[number], stop), **options)
    return list(range(sum(sizes)))


def write_model(path, factor=2.0):
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
        scale (float[N, 1] id) => (float[N, 1] score) <float factor = {{{factor}}}> {{ score = Mul(id, factor) }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return {"path": str(path)}


def job(folder, step=None, /, *, input=(), output=None, run=(), **arguments):
    """Scores `folder`/in into `folder`/out, by default with `steps.double` and the given arguments."""
    return JobOptions(
        input={"path": str(folder / "in"), **dict(input)},
        steps=[_step(step if isinstance(step, dict) else {"python": step or steps.double, **arguments})],
        output={"path": str(output or folder / "out")},
        run=dict(run),
        folder=str(folder),
    )


def _step(keys):
    return next(kind for kind in step_kinds() if kind.key in keys)(**keys)


def submit(options, pool=None, **flags):
    """`pool` is a FakePool, which is the default, or `ray_pool`."""
    return asyncio.run(run.run_job(options, pool or FakePool(), options.output.destination(), **flags))


def parts(folder):
    return sorted(Path(folder, "out").glob("part-*"))


def rows(files):
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def written_ids(folder):
    return [int(row["id"]) for row in rows(parts(folder))]


def rejected_rows(folder):
    return rows(sorted(Path(folder, "out.job", "rejected").glob("*")))


def snapshot(folder):
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in Path(folder, "out").iterdir()}


def assert_finished(folder, ids, rejected=(), factor=2):
    """Each row is in the output once, in order and with its score, or among the rejected rows."""
    expected = [(each, factor * each) for each in ids if each not in rejected]
    assert [(int(row["id"]), row["score"]) for row in rows(parts(folder))] == expected
    assert [int(row["id"]) for row in rejected_rows(folder)] == [each for each in ids if each in rejected]
    assert set(snapshot(folder)) == {"_SUCCESS", *(file.name for file in parts(folder))}
    assert not list(Path(folder, "out.job", "staging").iterdir())


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


class FakePool(Pool):
    """`before` and `after` are awaited around each task, and may raise or hang as an actor can."""

    def __init__(self, workers=2):
        self.workers = workers
        self.starts = self.chunks = 0
        self.tasks = []

    @asynccontextmanager
    async def __call__(self, work):
        self.starts += 1
        self._chain, self._assignment, self._streamers = work.chain.prepare(), work.assignment, {}
        yield self

    async def before(self, task):
        pass

    async def after(self, task):
        pass

    def size(self):
        return self.workers

    async def start_worker(self):
        return FakeWorker(self, ShardScorer(self._assignment, self._chain))

    async def stream(self, lane, piece, timeout):
        self.chunks += 1
        await self.before(piece)
        span, batches = self._streamers.setdefault(lane, Streamer(self._assignment.reader)).read(piece)
        return Chunk(span, sum(map(len, batches)), batches)


class FakeWorker:
    def __init__(self, pool, scorer):
        self._pool, self._scorer, self._is_dead = pool, scorer, False

    async def run(self, task, chunk):
        self._pool.tasks.append(task)
        await self._pool.before(task)
        try:
            staged = self._scorer.run(task, chunk and chunk.batches)
        except steps.Death:
            self._is_dead = True
        else:  # a fault there would hide the death, and the next row would be blamed for it
            await self._pool.after(task)
        if self._is_dead:
            raise WorkerDiedError("the worker's process died")
        return staged

    async def answer(self, questions, pieces):
        return self._scorer.answer(questions, pieces)

    async def cpu_seconds(self):
        return 0.0

    async def waits_for_io(self):
        return False

    def kill(self):
        self._is_dead = True
