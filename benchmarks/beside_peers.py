"""Run workloads with batchinfer and with its peers, check that they agree, and print the ratios."""

import argparse
import shutil
from pathlib import Path

import pyarrow.parquet as pq
from measure import HERE, Command, interleave, matrix, require_close, run, scratch, submit

WORKLOADS = ["trees", "mlp", "embed", "images"]


def stage(workload: Path, folder: Path, scale: float) -> None:
    """Mirror the workload, because the peers write beside their input."""
    folder.mkdir()
    for file in filter(Path.is_file, workload.iterdir()):
        shutil.copy(file, folder)
    if scale == 1:
        (folder / "input").symlink_to(workload / "input")
        return
    (folder / "input").mkdir()
    for file in (workload / "input").iterdir():
        table = pq.read_table(file)
        pq.write_table(table[: max(1, round(len(table) * scale))], folder / "input" / file.name, row_group_size=131072)


def check_outputs(folder: Path, peer: str, tolerance: float) -> float:
    ours, theirs = pq.read_table(folder / "output"), pq.read_table(folder / f"output-{peer}").sort_by("id")
    require_close(f"id beside {peer}", matrix(ours["id"]), matrix(theirs["id"]))
    (result,) = ours.drop_columns("id").columns
    return require_close(f"the result beside {peer}", matrix(result), matrix(theirs["result"]), tolerance)


def compare(folder: Path, args: argparse.Namespace) -> None:
    isolated: Command = [args.shared / "bin" / "loopback-only"]
    ours = isolated + submit(folder / "job.yaml", *(f"--set={override}" for override in args.set))
    script = [*isolated, args.peers_python, args.shared / "peers" / "peers.py"]
    peers = {peer: [*script, peer, folder, args.engine] for peer in args.peers}
    seconds = interleave({"batchinfer": ours} | peers, args.repeats)
    errors = {peer: check_outputs(folder, peer, args.tolerance) for peer in peers}
    whole = seconds["batchinfer"]
    print(f"{folder.name}: batchinfer {whole:.2f} s")
    for peer, error in errors.items():
        print(f"  {peer:5} {seconds[peer]:7.2f} s {seconds[peer] / whole:6.2f}x   worst row differs by {error:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", type=Path, help="the Python of the peers' own environment")
    parser.add_argument("workloads", type=Path, help="a folder made by workloads.py; built if it is missing")
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="+", default=["loop", "daft", "ray"], choices=["loop", "daft", "ray"])
    parser.add_argument("--engine", default="ort", help="the peers' engine: ort, openvino-f32 or openvino-bf16")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to batchinfer")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    parser.add_argument("--scale", type=float, default=1, help="the share of each input file to score")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shared", type=Path, default=HERE.parents[1] / "shared", help="holds peers/ and bin/")
    args = parser.parse_args()
    if not args.workloads.exists():
        run([args.peers_python, args.shared / "peers" / "workloads.py", args.workloads])
    for name in args.names:
        with scratch() as folder:
            stage(args.workloads.resolve() / name, folder / name, args.scale)
            compare(folder / name, args)


if __name__ == "__main__":
    main()
