"""Kill actors, the node and the driver at random moments, submit again, and count what went wrong."""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from measure import BATCHINFER, scratch

ROWS, FILES, BAD_EVERY = 40_000, 8, 7919
PIECES = (0, 1, 3)
FIRSTS = (None, 0, ROWS // 2, ROWS)
"""The jobs in turn: one row for each, then exploded from this id on. Earlier rows give none."""
MARK = "BATCHINFER_SOAK_FOLDER"
STEP = f"""
import time
import pyarrow as pa

def split(batch, first):
    ids = batch["id"].to_pylist()
    time.sleep(0.0005 * len(ids))
    return {{"piece": pa.array([range({PIECES}[id % 3] * (id >= first)) for id in ids], pa.list_(pa.int64()))}}

def score(batch, seconds):
    ids = batch["id"].to_numpy()
    if (ids % {BAD_EVERY} == 1).any():
        raise ValueError("a bad row")
    time.sleep(seconds * len(ids))
    return {{"score": 2 * ids}}
"""
FAULTS = {
    "actor killed": ("ray::Scoring", signal.SIGKILL),
    "node killed": ("raylet", signal.SIGKILL),
    "driver killed": (None, signal.SIGKILL),
    "driver interrupted": (None, signal.SIGINT),
    "driver terminated": (None, signal.SIGTERM),
}


def write_job(folder: Path, first: int | None) -> None:
    (folder / "input").mkdir()
    for number, ids in enumerate(np.split(np.arange(ROWS), FILES)):
        pq.write_table(pa.table({"id": ids}), folder / "input" / f"{number}.parquet", row_group_size=2000)
    (folder / "step.py").write_text(STEP)
    steps = [] if first is None else [{"python": "step:split", "first": first}, {"explode": "piece"}]
    steps += [{"python": "step:score", "seconds": 0 if steps else 0.0005}]
    job = {"input": "input", "steps": steps, "output": "output", "run": {"max_rejected": "1%"}}
    (folder / "job.yaml").write_text(json.dumps(job))


def processes(folder: Path) -> list[psutil.Process]:
    """Those of this job, which inherit a variable from its driver."""
    found = psutil.process_iter(["environ", "name"])
    return [process for process in found if (process.info["environ"] or {}).get(MARK) == str(folder)]


def submit_under_fire(folder: Path, kills_left: int, kills: Counter[str]) -> None:
    command = [BATCHINFER, "submit", folder / "job.yaml", "--workers", str(random.randint(1, 3))]
    environment = os.environ | {MARK: str(folder), "SPT_NOENV": "1"}  # or Ray's process titles overwrite the mark
    driver, faults = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE), []
    while len(faults) < kills_left and all(fault == "actor killed" for fault in faults):
        time.sleep(random.uniform(0, 8))
        if driver.poll() is not None:
            break
        (fault,) = random.choices(list(FAULTS), weights=[4, 1, 4, 1, 1])
        name, number = FAULTS[fault]
        if victims := [p for p in processes(folder) if p.info["name"].startswith(name)] if name else [driver]:
            with contextlib.suppress(psutil.Error):
                random.choice(victims).send_signal(number)
                faults.append(fault)
    errors = driver.communicate(timeout=300)[1]
    if driver.returncode and all(fault == "actor killed" for fault in faults):
        sys.exit(f"the job failed with exit code {driver.returncode}:\n{errors.decode()}")
    kills.update(faults)


def read_ids(files: list[Path], damage: Counter[str]) -> list[int]:
    ids = []
    for file in sorted(files):
        try:
            table = pq.read_table(file).to_pydict()
        except pa.ArrowInvalid:
            damage["unreadable files"] += 1
            continue
        ids += table["id"]
        damage["wrong scores"] += sum(
            score != 2 * id for id, score in zip(table["id"], table.get("score", []), strict=False)
        )
    return ids


def audit(folder: Path, first: int | None, damage: Counter[str]) -> bool:
    """Whether the job has finished."""
    damage["processes left"] += len(psutil.wait_procs(processes(folder), timeout=10)[1])
    parts = list(folder.glob("output/[!_]*"))
    expected = Counter({id: 1 if first is None else PIECES[id % 3] * (id >= first) for id in range(ROWS)})
    written = Counter(ids := read_ids(parts, damage))
    damage["rows duplicated"] += (written - expected).total()
    damage["rows written in part"] += sum(count < expected[id] for id, count in written.items())
    damage["rows out of order"] += int((np.diff(ids) < 0).sum())
    if finished := (folder / "output" / "_SUCCESS").exists():
        rejected = read_ids(list(folder.glob("output.job/rejected/*")), damage)
        damage["rows lost"] += len((+expected).keys() - {*written, *rejected})
        damage["rows duplicated"] += len(written) + len(rejected) - len({*written, *rejected})
        damage["sound rows rejected"] += sum(id % BAD_EVERY != 1 for id in rejected)
        damage["further schemas"] += len({pq.read_schema(part).remove_metadata() for part in parts}) - 1
        damage["rows miscounted"] += abs(ROWS - sum(footer(part)["rows_read"] for part in parts))
    return finished


def footer(part: Path) -> dict:
    return json.loads(pq.read_metadata(part).metadata[b"batchinfer"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    kills, damage, jobs = Counter[str](), Counter({"unreadable files": 0}), 0
    while kills.total() < args.kills:
        with scratch() as folder:
            write_job(folder, first := FIRSTS[jobs % len(FIRSTS)])
            while not audit(folder, first, damage):
                submit_under_fire(folder, args.kills - kills.total(), kills)
        jobs += 1
        print(f"{jobs} jobs finished, {kills.total()} kills", flush=True)
    for name, number in (*kills.items(), *damage.items()):
        print(f"{number:6} {name}")
    sys.exit(1 if damage.total() else 0)


if __name__ == "__main__":
    main()
