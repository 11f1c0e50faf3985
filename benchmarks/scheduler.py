"""The scheduler alone, driving simulated actors: shards a second, and its memory as the shards go by."""

import argparse
import asyncio
import random
import sys
import time

import psutil

from batchinfer.pipeline.output.parts import Part, Staged
from batchinfer.pipeline.schedule import Backlog, Chunk, Patience, Scheduler, Task, WorkerLostError
from batchinfer.pipeline.schedule.backlog import SHARD_SECONDS
from batchinfer.pipeline.schedule.options import RunOptions
from batchinfer.pipeline.sources import InputFile, Layout, Position, Span
from batchinfer.pipeline.steps.steward import Stewards
from batchinfer.pipeline.storage.locations import Location

SHARD_ROWS = 1000
FILES = 1000


class Actor:
    """Answers within milliseconds, and claims to have worked for as long as a real one would."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    async def run(self, task: Task, chunk: Chunk | None) -> Staged:
        await asyncio.sleep(random.uniform(0.005, 0.05))
        if random.random() < 0.001:
            raise WorkerLostError("its node was lost")
        rows = self._layout.rows(task.span)
        return Staged(Part("", "", task.span, rows, rows, 0), seconds={"model": rows * SHARD_SECONDS / SHARD_ROWS})

    def kill(self) -> None:
        pass


class Simulation:
    """The scheduler's pool and its sink."""

    schema = None

    def __init__(self, layout: Layout, whole: Span, actors: int) -> None:
        self._layout, self._actors = layout, actors
        self.loose_ends, self.shards, self.rows = set(whole), 0, 0
        self.megabytes: list[float] = []

    def size(self) -> int:
        return self._actors

    def recalled(self) -> list[Actor]:
        return []

    async def start_worker(self) -> Actor:
        return Actor(self._layout)

    async def publish(self, staged: Staged) -> bool:
        self.loose_ends ^= set(staged.part.span)
        self.rows += staged.part.rows_read
        self.shards += 1
        if self.shards % 10_000 == 0:
            self.megabytes.append(psutil.Process().memory_info().rss / 1e6)
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=1000)
    parser.add_argument("--shards", type=int, default=100_000, help="at least; the last are smaller, so there are more")
    args = parser.parse_args()
    random.seed(0)
    rows = args.shards * SHARD_ROWS // FILES
    file = InputFile("input", Location("", "input"), 100 * rows, 0).counted(rows, 100 * rows, None)
    layout, whole = Layout(dict.fromkeys(range(FILES), file)), Span(Position(0), Position(FILES))
    simulation, backlog = Simulation(layout, whole, args.actors), Backlog(layout, [whole])
    backlog.measure(SHARD_ROWS, SHARD_SECONDS)
    patience, stewards = Patience(RunOptions()), Stewards([])
    scheduler = Scheduler(backlog, simulation, simulation, patience, lambda message: None, print, stewards)

    started, cpu_before = time.perf_counter(), time.process_time()
    asyncio.run(scheduler.run())
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    if simulation.loose_ends or simulation.rows != rows * FILES:
        sys.exit("the shards did not cover every row once")
    print(
        f"{scheduler.most_workers:,} actors, {simulation.shards:,} shards: {simulation.shards / seconds:,.0f} shards/s"
    )
    print(f"{1e6 * cpu_seconds / simulation.shards:.0f} microseconds of CPU for each")
    print("MB after every 10,000 shards:", *(f"{megabytes:.0f}" for megabytes in simulation.megabytes))


if __name__ == "__main__":
    main()
