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
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from deltalake import DeltaTable
from measure import BATCHINFER, scratch

from batchinfer.pipeline.storage import Location

ROWS, FILES, BAD_EVERY = 40_000, 8, 7919
PIECES = (0, 1, 3)
FIRSTS = (None, 0, ROWS // 2, ROWS)
"""The jobs in turn: one row for each, then exploded from this id on. Earlier rows give none."""
OUTPUTS = {
    "flat": {},
    "hive": {"partition_by": ["day"]},
    "delta": {"format": "delta"},
    "delta-by-day": {"format": "delta", "partition_by": ["day"]},
}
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


def write_job(folder: Path, first: int | None, output: dict) -> None:
    (folder / "input").mkdir()
    for number, ids in enumerate(np.split(np.arange(ROWS), FILES)):
        pq.write_table(
            pa.table({"id": ids, "day": ids % 7}), folder / "input" / f"{number}.parquet", row_group_size=2000
        )
    (folder / "step.py").write_text(STEP)
    steps = [] if first is None else [{"python": "step:split", "first": first}, {"explode": "piece"}]
    steps += [{"python": "step:score", "seconds": 0 if steps else 0.0005}]
    job = {"input": "input", "steps": steps, "output": output, "run": {"max_rejected": "1%"}}
    (folder / "job.yaml").write_text(json.dumps(job))


def processes(folder: Path) -> list[psutil.Process]:
    """Those of this job, which inherit a variable from its driver."""
    found = psutil.process_iter(["environ", "name"])
    return [process for process in found if (process.info["environ"] or {}).get(MARK) == str(folder)]


def submit_under_fire(folder: Path, kills_left: int, kills: Counter[str], *, has_lease: bool) -> None:
    """A driver that only waits for a lease to run out is left alone."""
    command = [BATCHINFER, "submit", folder / "job.yaml", "--workers", str(random.randint(1, 3))]
    environment = os.environ | {MARK: str(folder), "SPT_NOENV": "1"}  # or Ray's process titles overwrite the mark
    driver, faults = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE), []
    while has_lease and driver.poll() is None and not driver.children():
        time.sleep(0.1)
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


def files_in(folder: Location) -> list[Location]:
    found = folder.fs.get_file_info(pafs.FileSelector(folder.path, allow_not_found=True, recursive=True))
    return [Location(folder.scheme, path) for path in sorted(info.path for info in found if info.is_file)]


def visible_files(output: Location, kind: str) -> list[Location]:
    """Those that a reader would take."""
    if "delta" not in kind:
        return [file for file in files_in(output) if file.name != "_SUCCESS"]
    if not any(file.name.endswith(".json") for file in files_in(output / "_delta_log")):
        return []
    return list(map(Location.parse, DeltaTable(str(output), storage_options=output.library_options()).file_uris()))


def read_tables(files: list[Location], damage: Counter[str]) -> list[pa.Table]:
    tables = []
    for file in files:
        try:
            tables.append(pq.ParquetFile(file.path, filesystem=file.fs).read())
        except pa.ArrowInvalid:
            damage["unreadable files"] += 1
    return tables


def column(tables: list[pa.Table], name: str) -> list[int]:
    return [value for table in tables if len(table) for value in table[name].to_pylist()]


def audit(folder: Path, output: Location, kind: str, first: int | None, damage: Counter[str]) -> bool:
    """Whether the job has finished."""
    damage["processes left"] += len(psutil.wait_procs(processes(folder), timeout=10)[1])
    tables = read_tables(parts := visible_files(output, kind), damage)
    expected = Counter({id: 1 if first is None else PIECES[id % 3] * (id >= first) for id in range(ROWS)})
    written = Counter(ids := column(tables, "id"))
    damage["wrong scores"] += sum(score != 2 * id for id, score in zip(ids, column(tables, "score"), strict=True))
    damage["rows duplicated"] += (written - expected).total()
    damage["rows written in part"] += sum(count < expected[id] for id, count in written.items())
    if kind == "flat":
        damage["rows out of order"] += int((np.diff(ids) < 0).sum())
    elif "partition_by" in OUTPUTS[kind]:
        days = (
            (f"day={id % 7}", file) for file, table in zip(parts, tables, strict=True) for id in column([table], "id")
        )
        damage["rows in another partition"] += sum(day != file.parent.name for day, file in days)
    if finished := (output / "_SUCCESS").info().is_file:
        rejected = column(read_tables(files_in(Location.parse(f"{output}.job/rejected")), damage), "id")
        damage["rows lost"] += len((+expected).keys() - {*written, *rejected})
        damage["rows duplicated"] += len(written) + len(rejected) - len({*written, *rejected})
        damage["sound rows rejected"] += sum(id % BAD_EVERY != 1 for id in rejected)
        damage["further schemas"] += len([*{table.schema.remove_metadata() for table in tables}][1:])
        status = subprocess.run([BATCHINFER, "status", folder / "job.yaml", "--json"], capture_output=True, check=True)
        result = json.loads(status.stdout)["result"]  # none if the driver was killed just after _SUCCESS
        damage["rows miscounted"] += abs(ROWS - result["rows_read"]) if result else 0
    return finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--outputs", nargs="+", choices=OUTPUTS, default=list(OUTPUTS))
    parser.add_argument("--store", help="a bucket's URI to write under. Default: a temporary folder")
    args = parser.parse_args()
    random.seed(args.seed)
    kills, damage, jobs = Counter[str](), Counter({"unreadable files": 0}), 0
    while kills.total() < args.kills:
        with scratch() as folder:
            rounds, turn = divmod(jobs, len(args.outputs))
            kind, first = args.outputs[turn], FIRSTS[(rounds + turn) % len(FIRSTS)]
            output = Location.parse(f"{args.store}/{folder.name}" if args.store else folder / "output")
            write_job(folder, first, {"path": str(output), **OUTPUTS[kind]})
            while not audit(folder, output, kind, first, damage):
                submit_under_fire(folder, args.kills - kills.total(), kills, has_lease=not output.is_local)
        jobs += 1
        print(f"{jobs} jobs finished, the last to {kind}; {kills.total()} kills", flush=True)
    for name, number in (*kills.items(), *damage.items()):
        print(f"{number:6} {name}")
    sys.exit(1 if damage.total() else 0)


if __name__ == "__main__":
    main()
