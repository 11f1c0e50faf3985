"""Each way in, on 1 row, 1,000 rows and a large input, beside ONNX Runtime or a hand-written loop around it.

`Engine.run` and its peer have one thread; the others have every core. The ratio is the peer's time over ours.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import surface_peer
from measure import HERE, interleave, matrix, require_close, require_every_row, scratch, submit
from surface_cases import CASES, Case, save_tokenizer
from surface_peer import CORES, Peer

from batchinfer.jobs import Job
from batchinfer.runtime import Engine

LOOP = [sys.executable, HERE / "surface_peer.py"]
SECONDS_IN_MEMORY = 0.5
Times = tuple[str, float, float]
"""The way in, our seconds and the peer's."""


def make_job(case: Case, folder: Path) -> Path:
    onnx.save(model := case.model(), folder / "model.onnx")
    if "text" in case.binding:
        save_tokenizer(folder / "tokenizer.json")
    step = {"path": "model.onnx", "outputs": {"y": model.graph.output[-1].name}} | case.binding
    fields = {"input": "input", "model": step, "output": {"path": "output", "keep": ["id"]}}
    (folder / "peer.json").write_text(json.dumps({"batch_rows": case.batch_rows}))
    (folder / "job.yaml").write_text(json.dumps(fields))
    return folder / "job.yaml"


def require_same(found: np.ndarray, expected: np.ndarray) -> None:
    """Each row gains a 1, or a lone score near zero would turn rounding into a large error."""
    require_close("y", *(np.pad(y, [(0, 0), (0, 1)], constant_values=1) for y in (found, expected)))


def race(ours: Callable, theirs: Callable, as_matrix: Callable) -> list[float]:
    """The first calls, which are checked, also tell how many more there is time for."""
    start = time.perf_counter()
    found, expected = ours(), theirs()
    repeats = int(np.clip(SECONDS_IN_MEMORY / (time.perf_counter() - start), 1, 200))
    require_same(as_matrix(found), as_matrix(expected))
    return list(interleave({"ours": ours, "peer": theirs}, repeats).values())


def in_memory(job_file: Path, tables: list[pa.Table]) -> Iterator[tuple[int, Times]]:
    job, engine = Job.from_yaml(job_file), Engine.load(job_file.with_name("model.onnx"))
    single, threaded = Peer(job_file.parent, 1), Peer(job_file.parent, CORES)
    job.score(tables[0])

    def ours(calls: list[dict]) -> list[np.ndarray]:
        return [engine.run(feeds)[single.output] for feeds in calls]

    def theirs(calls: list[dict]) -> list[np.ndarray]:
        return [single.session.run([single.output], feeds)[0] for feeds in calls]

    for table in tables:
        calls = list(single.feeds(table[: 50 * single.batch_rows]))
        rows = min(len(table), 50 * single.batch_rows)
        yield rows, ("Engine.run", *race(partial(ours, calls), partial(theirs, calls), np.concatenate))
        scorers = partial(job.score, table), partial(threaded.score, table)
        yield len(table), ("Job.score", *race(*scorers, lambda scores: matrix(scores["y"])))


def on_files(job_file: Path, table: pa.Table, file_rows: int | None, repeats: int) -> Iterator[Times]:
    """Every run pays for Ray's start, so none is spent on checking alone: a time counts once its output is right."""
    folder, step = job_file.parent, file_rows or -(-len(table) // (4 * CORES))
    for stale in [*folder.glob("input/*"), *folder.glob("peer/*")]:
        stale.unlink()
    (folder / "input").mkdir(exist_ok=True)
    for start in range(0, len(table), step):
        pq.write_table(table[start : start + step], folder / "input" / f"{start:012}.parquet", use_dictionary=False)
    ways = {
        "Job.run": (partial(Job.from_yaml(job_file).run, overwrite=True), partial(surface_peer.score_files, folder)),
        "submit": (submit(job_file), [*LOOP, folder]),
    }
    for way, (ours, theirs) in ways.items():
        seconds = interleave({"ours": ours, "peer": theirs}, repeats)
        require_every_row(folder / "output", len(table))
        require_same(*(matrix(pq.read_table(folder / name, columns=["y"])["y"]) for name in ("output", "peer")))
        yield way, seconds["ours"], seconds["peer"]


def say_row(name: str, rows: int, times: Times) -> None:
    way, ours, theirs = times
    print(
        f"| {name} | {rows:,} | `{way}` | {ours * 1e3:,.3f} | {theirs * 1e3:,.3f} | {theirs / ours:.2f}x |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of rows but 1")
    parser.add_argument("--repeats", type=int, default=1, help="of the runs on files")
    parser.add_argument("--in-memory", action="store_true", help="leave out Job.run and submit")
    parser.add_argument(
        "--small-jobs", action="store_true", help="run small inputs as jobs in every case, not just one"
    )
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    warnings.filterwarnings("ignore", ".*cut to the length limit")

    print("| Case | Rows | Through | Ours, ms | Peer, ms | Ratio |\n|---|--:|---|--:|--:|--:|")
    for at, name in enumerate(args.cases or CASES):
        case = CASES[name]
        sizes = sorted({1, *(max(1, round(rows * args.scale)) for rows in (1000, case.large_rows))})
        large = pa.table({"id": np.arange(sizes[-1])} | case.columns(sizes[-1], np.random.default_rng(0)))
        tables = [large[:rows] for rows in sizes]
        with scratch() as folder:
            job_file = make_job(case, folder)
            for rows, times in () if case.file_rows else in_memory(job_file, tables):
                say_row(name, rows, times)
            for table in [] if args.in_memory else tables if args.small_jobs or not at else [large]:
                for times in on_files(job_file, table, case.file_rows, args.repeats):
                    say_row(name, len(table), times)


if __name__ == "__main__":
    main()
