"""The bank model on 2 million rows, from CSV and from Parquet, beside a hand-tuned ONNX Runtime loop."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv as csv
import pyarrow.parquet as pq
from measure import HERE, compare_with_script, require_close, require_every_row, scratch, write_job

FILES = 8


def write_input(data: Path, folder: Path, rows: int) -> None:
    """Rows drawn from the real data set, in several files so that the loop can use every core."""
    table = csv.read_csv(data / "bank-full.csv", parse_options=csv.ParseOptions(delimiter=";"))
    table = table.take(np.random.default_rng(0).integers(len(table), size=rows)).add_column(0, "id", [np.arange(rows)])
    step = -(-rows // FILES)
    for suffix, write in [("csv", csv.write_csv), ("parquet", pq.write_table)]:
        (folder / suffix).mkdir()
        for i in range(FILES):
            write(table.slice(i * step, step), folder / suffix / f"{i}.{suffix}")


def check_outputs(folder: Path, rows: int) -> None:
    require_every_row(folder / "output", rows)
    ours, theirs = pq.read_table(folder / "output").flatten(), pq.read_table(folder / "loop")
    require_close("the label", ours["output_label"], theirs["label"])
    for label in ("no", "yes"):
        if not np.abs(np.subtract(ours[f"output_probability.{label}"], theirs[label])).max() <= 1e-6:
            sys.exit(f"the probability of {label!r} differs by more than 1e-6")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    model = args.data.resolve() / "models" / "onnx" / "bank" / "model.onnx"
    with scratch() as folder:
        write_input(args.data, folder, args.rows)
        for source in (folder / "csv", folder / "parquet"):
            job = write_job(folder, source, str(model), keep=["id"])
            loop = [sys.executable, HERE / "bank_loop.py", model, source, folder / "loop"]
            ours, theirs = compare_with_script(job, loop, lambda: check_outputs(folder, args.rows), args.repeats)
            print(f"{source.name}: batchinfer {ours:.2f} s, the loop {theirs:.2f} s: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
