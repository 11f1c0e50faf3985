"""How a job's time and memory change with rows, files, actors and the size of the model."""

import argparse
from pathlib import Path

import onnx
import pyarrow.csv as csv
import pyarrow.parquet as pq
from measure import interleave, peak_memory, require_every_row, run, scratch, submit, write_job
from models import dense, feature_tables

CSV_BYTES_PER_ROW = 355


def write_rows(file: Path, rows: int, row_group: int = 131072) -> Path:
    writer = csv.CSVWriter if file.suffix == ".csv" else pq.ParquetWriter
    with writer(file, next(feature_tables(1)).schema) as sink:
        for table in feature_tables(rows, step=row_group):
            sink.write_table(table, row_group)
    return file


def checked_job(source: Path, rows: int, widths: list[int]) -> Path:
    """A job for a dense network, which has been run once and wrote every row."""
    onnx.save(dense(widths), source.with_name("model.onnx"))
    job = write_job(source.parent, source, {"path": "model.onnx", "inputs": {"x": "f*"}}, keep=["id"])
    run(submit(job))
    require_every_row(source.with_name("output"), rows)
    return job


def small(folder: Path, scale: float, repeats: int) -> None:
    """A job of 1,000 rows."""
    job = checked_job(write_rows(folder / "rows.parquet", 1000), 1000, [128, 64])
    print(f"  {interleave({'job': submit(job)}, repeats)['job']:.2f} s")


def weights(folder: Path, scale: float, repeats: int) -> None:
    """Each actor's private memory, with 400 MB of MatMul weights."""
    rows, width = 8000, round(4096 * scale**0.5)
    job = checked_job(write_rows(folder / "rows.parquet", rows, row_group=1000), rows, [width] * 7)
    print(f"  the model has {(folder / 'model.onnx').stat().st_size / 1e6:.0f} MB")
    for workers in (1, 2):
        print(f"  {workers} workers: {describe_memory(job, workers)}")


def ten_times(folder: Path, scale: float, repeats: int) -> None:
    """Time and peak memory for 2 million rows and for 20 million."""
    seconds, memory = [], []
    for rows in (round(2e6 * scale), round(2e6 * scale) * 10):
        job = checked_job(write_rows(folder / "rows.parquet", rows), rows, [128, 64])
        seconds += interleave({"job": submit(job)}, repeats).values()
        memory.append(peak_memory(submit(job)).total)
        print(f"  {rows:,} rows: {seconds[-1]:.2f} s, {memory[-1]:.0f} MB")
    print(f"  {seconds[1] / seconds[0]:.2f}x the time, {memory[1] / memory[0]:.2f}x the memory")


def small_files(folder: Path, scale: float, repeats: int) -> None:
    """10,000 files of 100 rows."""
    files = max(1, round(10_000 * scale))
    (folder / "input").mkdir()
    for i, table in enumerate(feature_tables(files * 100, step=100)):
        pq.write_table(table, folder / "input" / f"{i:05}.parquet")
    job = checked_job(folder / "input", files * 100, [128, 64])
    plan, whole = interleave({"plan": submit(job, "--limit=1"), "job": submit(job)}, repeats).values()
    parts = len(list((folder / "output").glob("part-*")))
    print(f"  {files:,} files became {parts} parts in {whole:.2f} s; scoring only one row takes {plan:.2f} s")


def big_csv(folder: Path, scale: float, repeats: int) -> None:
    """One actor and two, on one CSV file of 2 GB, with the model as the bottleneck."""
    rows = round(2e9 * scale / CSV_BYTES_PER_ROW)
    one_and_two_actors(write_rows(folder / "rows.csv", rows), rows, repeats)


def big_row_group(folder: Path, scale: float, repeats: int) -> None:
    """One actor and two, on one row group of 500 MB, with the model as the bottleneck."""
    rows = round(4e6 * scale)
    one_and_two_actors(write_rows(folder / "rows.parquet", rows, row_group=rows), rows, repeats)


def one_and_two_actors(source: Path, rows: int, repeats: int) -> None:
    job = checked_job(source, rows, [1024, 1024])
    seconds = interleave({f"{n}": submit(job, f"--workers={n}") for n in (1, 2)}, repeats)
    for workers, whole in seconds.items():
        print(f"  {workers} workers: {whole:.2f} s; {describe_memory(job, int(workers))}")
    print(f"  two are {seconds['1'] / seconds['2']:.2f}x as fast on {source.stat().st_size / 1e6:,.0f} MB")


def describe_memory(job: Path, workers: int) -> str:
    memory = peak_memory(submit(job, f"--workers={workers}", "--set=run.address=local"))
    private = ", ".join(f"{used:.0f}" for used in memory.actors.values())
    return f"{memory.total:.0f} MB in all, {private} MB private to each actor"


def main() -> None:
    cases = {case.__name__: case for case in (small, weights, ten_times, small_files, big_csv, big_row_group)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=f"default: {' '.join(cases)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each case's size")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for name in args.cases:
        print(f"{name}: {cases[name].__doc__}", flush=True)
        with scratch() as folder:
            cases[name](folder, args.scale, args.repeats)


if __name__ == "__main__":
    main()
