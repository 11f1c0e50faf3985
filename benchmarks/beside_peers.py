"""Run workloads with batchinfer and with its peers, check that they agree, and print the ratios."""

import argparse
import shutil
from collections.abc import Callable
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


def check_outputs(ours: Path, theirs: Path, tolerance: float) -> float:
    found, expected = pq.read_table(ours), pq.read_table(theirs).sort_by("id")
    require_close(f"id in {ours}", matrix(found["id"]), matrix(expected["id"]))
    (result,) = found.drop_columns("id").columns
    return require_close(f"{ours} beside {theirs}", matrix(result), matrix(expected["result"]), tolerance)


def compare(folder: Path, args: argparse.Namespace) -> None:
    """A cold job has an empty cache, and a warm one has that of an earlier job with the same model and options."""
    isolated: Command = [args.shared / "bin" / "loopback-only"]

    def job(name: str, *flags: str) -> Command:
        tolerance = [f"--set=model.tolerance={name}"] if name in args.tolerances else []
        submitted = submit(folder / "job.yaml", f"--set=output.path={name}", *tolerance, *flags)
        return [*isolated, "env", f"BATCHINFER_CACHE={folder / f'cache-{name}'}", *submitted]

    def cold() -> None:
        shutil.rmtree(folder / "cache-cold", ignore_errors=True)
        run(job("cold"))

    ours: dict[str, Command | Callable[[], object]] = {"cold": cold} if args.cold else {}
    for name in ["warm", *args.tolerances]:
        run(job(name, "--limit=100"))
        ours[name] = job(name)
    script = [*isolated, args.peers_python, args.shared / "peers" / "peers.py"]
    peers = {peer: [*script, peer, folder] for peer in args.peers}
    # First, since it writes where the loop does, and its results are not those to compare with.
    bfloat16 = {"bfloat16": [*script, "loop", folder, "openvino-bf16"]} if args.openvino else {}
    seconds = interleave(bfloat16 | peers | ours, args.repeats)
    print(f"{folder.name}: " + ", ".join(f"{peer} {seconds[peer]:.2f} s" for peer in peers | bfloat16))
    for name in ours:
        tolerance = float(name) if name in args.tolerances else 1e-4
        error = max(check_outputs(folder / name, folder / f"output-{peer}", tolerance) for peer in peers)
        ratios = ", ".join(f"{peer} {seconds[peer] / seconds[name]:.2f}x" for peer in peers | bfloat16)
        print(f"  {name:5} {seconds[name]:6.2f} s: {ratios}; worst row differs by {error:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python", type=Path, help="the Python of the peers' own environment")
    parser.add_argument("workloads", type=Path, help="a folder made by workloads.py; built if it is missing")
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="+", default=["loop", "daft", "ray"], choices=["loop", "daft", "ray"])
    parser.add_argument("--openvino", action="store_true", help="also the loop on OpenVINO in bfloat16")
    parser.add_argument("--cold", action="store_true", help="also our job with an empty cache")
    parser.add_argument("--tolerances", nargs="+", default=[], metavar="T", help="also our job at each of these")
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
