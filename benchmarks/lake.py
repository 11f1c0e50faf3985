"""Tables and partitions, on the `trees` workload of ../shared/peers."""

import argparse
import json
import shutil
import statistics
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from measure import BATCHINFER, HERE, interleave, matrix, require_close, run, scratch, submit

PARTITIONS, DAYS, FIRST_DAY = 30, 1000, date(2024, 1, 1)
DAFT = """
import os, shutil, sys
from pathlib import Path
sys.path.insert(0, os.environ.setdefault("PYTHONPATH", sys.argv[1]))
import daft, peers
workload, table, output = map(Path, sys.argv[2:])
shutil.rmtree(output, ignore_errors=True)
daft.read_parquet = lambda _: daft.read_deltalake(str(table))
daft.DataFrame.write_parquet = daft.DataFrame.write_deltalake
peers.run_daft(workload, "ort", output)
"""
"""The peer's own job, but for its two ends."""


def write_job(file: Path, workload: Path, source: object, **output: object) -> Path:
    model = {"path": str(workload / "model.onnx"), "inputs": {"x": ["f*"]}, "outputs": {"score": "probabilities"}}
    output = {"path": file.stem, "keep": ["id"], **output}
    file.write_text(json.dumps({"input": source, "model": model, "output": output}, default=str))
    return file


def with_days(table: pa.Table, days: np.ndarray) -> pa.Table:
    return table.append_column("day", pa.array(np.datetime64(FIRST_DAY) + days))


def scores(table: pa.Table, column: str = "score") -> np.ndarray:
    return matrix(table.sort_by("id")[column])


def delta(args: argparse.Namespace, workload: Path, folder: Path) -> None:
    for file in sorted((workload / "input").iterdir()):
        write_deltalake(folder / "table", pq.read_table(file), mode="append")
    job = write_job(folder / "ours.yaml", workload, "table", format="delta")
    daft = [args.shared / "bin/loopback-only", args.peers, "-c", DAFT, args.shared / "peers", workload]
    daft += [folder / "table", folder / "daft"]

    def ours() -> None:
        shutil.rmtree(folder / "ours", ignore_errors=True)
        run(submit(job))

    ours()
    seconds = interleave({"ours": ours, "daft": daft}, args.repeats)
    found, expected = (ds.dataset(DeltaTable(folder / name).file_uris()).to_table() for name in seconds)
    require_close("score", scores(found), scores(expected, "result"))
    ours_seconds, daft_seconds = seconds.values()
    print(f"Delta in and out: {ours_seconds:.2f} s, Daft {daft_seconds:.2f} s: {daft_seconds / ours_seconds:.1f}x")


def partitions(args: argparse.Namespace, workload: Path, folder: Path) -> None:
    files = sorted((workload / "input").iterdir())
    rows = sum(pq.read_metadata(file).num_rows for file in files)
    for order, day_of in {
        "in order": lambda ids: ids * PARTITIONS // rows,
        "mixed": lambda ids: ids % PARTITIONS,
    }.items():
        (source := folder / order / "input").mkdir(parents=True)
        for file, table in zip(files, map(pq.read_table, files), strict=True):
            pq.write_table(with_days(table, day_of(table["id"].to_numpy())), source / file.name, use_dictionary=False)
        keys = {"flat": {"keep": ["id", "day"]}, "split": {"partition_by": ["day"]}}
        jobs = {
            name: submit(write_job(source.parent / f"{name}.yaml", workload, "input", **keys[name])) for name in keys
        }
        run(jobs["flat"])
        flat, split = interleave(jobs, args.repeats).values()
        require_close("score", *(scores(pq.read_table(source.parent / name)) for name in keys), 0)
        print(f"{PARTITIONS} partitions, {order}: {split:.2f} s, flat {flat:.2f} s: {split / flat:.2f} times the time")


def night(args: argparse.Namespace, workload: Path, folder: Path) -> None:
    rows = pq.read_table(workload / "input")
    write_deltalake(folder / "table", with_days(rows, np.arange(len(rows)) * DAYS // len(rows)), partition_by="day")
    formats, day = ("delta", "parquet"), DAYS
    jobs = {
        each: write_job(folder / f"{each}.yaml", workload, "table", format=each, partition_by="day") for each in formats
    }
    for format, job in jobs.items():
        print(f"the first {DAYS:,} days, to {format}: {run([BATCHINFER, 'submit', job]):.1f} s")
    for count in (len(rows) // DAYS, len(rows) // 10):
        times = {each: ([], []) for each in formats}
        for _ in range(args.repeats):
            for name in ("table", alone := f"alone{(day := day + 1)}"):
                write_deltalake(
                    folder / name, with_days(rows[:count], np.full(count, day)), mode="append", partition_by="day"
                )
            for format, (among, by_itself) in times.items():
                job = write_job(folder / f"{alone}-{format}.yaml", workload, alone, format=format, partition_by="day")
                among.append(run([BATCHINFER, "submit", jobs[format]]))
                by_itself.append(run([BATCHINFER, "submit", job]))
        new = pq.read_table(folder / "parquet" / f"day={FIRST_DAY + timedelta(day)}")
        require_close("score", scores(new), scores(pq.read_table(folder / f"{alone}-parquet")), 0)
        for format, pair in times.items():
            among, by_itself = map(statistics.median, pair)
            print(f"a day of {count:,} rows, to {format}: {among:.2f} s, {among / by_itself:.2f} times that day alone")
    if DeltaTable(folder / "delta").count() != DeltaTable(folder / "table").count():
        sys.exit("the output does not have the table's rows")


CASES = {each.__name__: each for each in (delta, partitions, night)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path, help="the Python of an environment with Daft and deltalake")
    parser.add_argument("workloads", type=Path, help="made by ../shared/peers/workloads.py")
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for name in args.names:
        with scratch() as folder:
            CASES[name](args, args.workloads.resolve() / "trees", folder)


if __name__ == "__main__":
    main()
