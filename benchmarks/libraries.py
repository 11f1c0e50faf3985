"""A model's own files, beside the best script that its own library allows on the same cores."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from measure import BATCHINFER, HERE, interleave, matrix, require_close, run, scratch, submit, write_job

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
FILES = {"lightgbm": "lightgbm.txt", "xgboost": "xgboost.ubj", "catboost": "catboost.cbm", "explain": "lightgbm.txt"}
EXPLAINED_ROWS, TRAINED_ROWS = 50_000, 100_000
FEATURES = [f"f{at:02}" for at in range(32)]


def train(case: str, workload: Path, path: Path) -> None:
    """500 trees of each library's default size, on the labels that the workload's own model gives."""
    import catboost
    import lightgbm
    import xgboost

    if path.suffix == ".txt":
        shutil.copy(workload / path.name, path)
        return
    x = pq.read_table(workload / "input", columns=FEATURES)[:TRAINED_ROWS].to_pandas()
    y = lightgbm.Booster(model_file=workload / "lightgbm.txt").predict(x) > np.random.default_rng(0).random(len(x))
    quietly = {"verbose": 0, "allow_writing_files": False}
    model = (
        xgboost.XGBClassifier(n_estimators=500) if case == "xgboost" else catboost.CatBoostClassifier(500, **quietly)
    )
    model.fit(x, y.astype(int)).save_model(str(path))


def compare(case: str, workloads: Path, folder: Path, repeats: int) -> None:
    source, model = workloads / "embed" / "input", MINILM
    keys: dict = {"path": f"hf://{MINILM}"}
    if case in FILES:
        source, model = workloads / "trees" / "input", folder / FILES[case]
        train(case, source.parent, model)
        keys = {"path": str(model), "inputs": {"x": FEATURES}}
    if case == "explain":
        pq.write_table(pq.read_table(source)[:EXPLAINED_ROWS], source := folder / "rows.parquet")
        keys["explain"] = "all"
    job = write_job(folder, source, keys, ["id"])
    peer = [sys.executable, HERE / "libraries_peer.py", case, model, source, folder / "peer.parquet"]
    ours = {"output": [BATCHINFER, "check", job] if case == "check" else submit(job)}
    if case == "embed":
        ours["1e-3"] = submit(job, "--set=model.tolerance=1e-3", "--set=output.path=1e-3")
    for name, command in ours.items():
        run(command if case == "check" else [*command, "--limit=100" if name == "output" else "--limit=2000"])
    seconds = interleave({"peer": peer} | ours, repeats)
    for name in ours:
        line = f"{case} {name}: {seconds[name]:.2f} s, its library {seconds['peer']:.2f} s"
        print(f"{line}: {seconds['peer'] / seconds[name]:.2f}x", end="")
        print("" if case == "check" else f"; worst row differs by {error(case, folder, name):.1e}", flush=True)


def error(case: str, folder: Path, name: str) -> float:
    found, expected = pq.read_table(folder / name), pq.read_table(folder / "peer.parquet").drop_columns("id")
    if case == "embed":
        return require_close(name, matrix(found["embedding"]), matrix(expected[0]), 1e-4 if name == "output" else 2e-3)
    columns = found.select(["contributions", "baseline"] if case == "explain" else ["probabilities"]).flatten().columns
    return require_close(name, np.column_stack(columns), np.column_stack(expected.columns), 1e-6)


def main() -> None:
    cases = [*FILES, "embed", "check"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", type=Path, help="as for beside_peers.py")
    parser.add_argument("cases", nargs="*", default=cases, help=f"default: {' '.join(cases)}")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    for case in args.cases:
        with scratch() as folder:
            os.environ["BATCHINFER_CACHE"] = str(folder / "cache")
            compare(case, args.workloads.resolve(), folder, args.repeats)


if __name__ == "__main__":
    main()
