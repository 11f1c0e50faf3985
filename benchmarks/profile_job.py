"""Where the whole time of a `submit` goes, on every core, from the start of its process to its end. For Linux.

Each Python thread's CPU time is sampled, in the driver and in any actor. The machine must be otherwise idle.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
from measure import HERE, scratch, submit

PARTS = {
    "Ray: starting and serving": r"import.*/site-packages/ray/|/ray/(launch|embedded|dashboard|_private/runtime_env)",
    "imports": r"importlib\._bootstrap",
    "choosing a precision": r"/tolerance/choosing",
    "the proof": r"/model/proof\.py:check|/model/engines\.py:plain",
    "the cache": r"/storage/cache|/storage/digests",
    "loading and preparing the model": r"/runtime/(importers|compile)/|/model/step\.py|/model/runner\.py:open",
    "the model": r"/execute/executor",
    "decoding and resizing images": r"/feeds/image/",
    "tokenizing": r"/feeds/text/",
    "columns to tensors and back": r"/steps/scorer",
    "reading": r"/pipeline/sources/",
    "writing": r"/workers/draft|/output/(writer|sink)",
    "planning and scheduling": r"/jobs/|/pipeline/|/asyncio/|/bin/batchinfer",
    "Ray: the rest": r"/site-packages/ray/|native threads of Ray",
    "the driver's native threads": r"native threads",
    "this profile's own sampling": r"the sampler",
}
"""A stack counts for the first of these that it matches."""


def profile(job: Path, flags: list[str], logs: Path, cache: Path) -> tuple[float, Counter[str]]:
    """The seconds that it took, and those of the cores that no Python process can tell."""
    added = {"PYTHONPATH": str(HERE / "sampler"), "PROFILE_FOLDER": str(logs), "BATCHINFER_CACHE": str(cache)}
    servers, before, started = Counter[str](), psutil.cpu_times(), time.perf_counter()
    with psutil.Popen(submit(job, *flags), env=os.environ | added, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in (each for each in process.children() if each.name() in ("raylet", "gcs_server")):
                    servers[child.name()] = sum(child.cpu_times()[:2])
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
    seconds, after = time.perf_counter() - started, psutil.cpu_times()
    if process.returncode:
        sys.exit(process.returncode)
    lost = sum(getattr(after, name) - getattr(before, name) for name in ("steal", "irq", "softirq"))
    servers = Counter({"Ray: the rest": servers.total(), "interrupts, and other virtual machines": lost})
    servers["idle cores"] = after.idle + after.iowait - before.idle - before.iowait
    return seconds, servers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--cold", action="store_true", help="with an empty cache")
    parser.add_argument("--lines", type=int, default=0, metavar="N", help="also list the N costliest of our lines")
    args, flags = parser.parse_known_args()
    parts, lines = Counter[str](), Counter[str]()
    with scratch() as cache, scratch() as logs, scratch() as output:
        flags += [f"--set=output.path={output}/scores"]
        if not args.cold:
            warming = submit(args.job, *flags, "--limit=20", f"--set=output.path={output}/warming")
            subprocess.run(warming, env=os.environ | {"BATCHINFER_CACHE": str(cache)}, capture_output=True, check=True)
        before = time.process_time()
        seconds, outside = profile(args.job, flags, logs, cache)
        polling = time.process_time() - before
        for line in (line for log in logs.iterdir() for line in log.read_text().splitlines()):
            used, _, stack = line.partition(" ")
            part = next((name for name, pattern in PARTS.items() if re.search(pattern, stack)), "other Python")
            parts[part] += float(used)
            ours = re.search(r"/(jobs|pipeline|runtime)/[^;]*", stack)
            lines[f"{part}: {ours[0] if ours else stack.partition(';')[0]}"] += float(used)
    parts += outside + Counter({"this profile's own sampling": polling})
    cores = psutil.cpu_count() or 1
    print(f"{seconds:.2f} s on {cores} cores, of which {parts.total() / cores / seconds:.0%} is accounted for")
    for name, used in [*parts.most_common(), *lines.most_common(args.lines)]:
        print(f"{used / cores:7.3f} s {used / cores / seconds:6.1%}  {name}")


if __name__ == "__main__":
    main()
