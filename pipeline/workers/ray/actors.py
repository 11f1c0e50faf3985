"""The classes that Ray runs. Their imports wait until the thread pools have been sized."""

import os
import socket
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError
from ray.util.metrics import Counter

from ...errors import JobError, SpecError
from .node import Sight, flush_prints, look, memory_kills, print_to, versions

if TYPE_CHECKING:
    from ...output.parts import Staged
    from ...schedule import Task
    from ...sources import Piece, Reader
    from ...steps import Questions
    from ...storage.locations import Location
    from ..draft import Assignment
    from ..loop import ShardScorer

ONE_CPU = {
    "OMP_NUM_THREADS": "1",  # Arrow's pool follows it too
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "RAYON_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
METRICS = {
    "rows_written": "Rows that were scored and staged.",
    "rows_rejected": "Rows that could not be scored.",
    "shards_failed": "Attempts at a shard that raised an error.",
}


def _use_one_cpu() -> None:
    os.environ.update(ONE_CPU)
    import pyarrow as pa

    pa.set_cpu_count(1)


class ScoringActor:
    _scorer: "ShardScorer | None" = None

    def greet(self, *, with_versions: bool) -> tuple[str, int, int, dict[str, str]]:
        """Its node, pid, `memory_kills` and versions. Only plain values pass until those are known to match."""
        return ray.get_runtime_context().get_node_id(), os.getpid(), memory_kills(), versions() if with_versions else {}

    def settle(self, printed: str, nonce: "tuple[Location, bytes]", sample: "tuple[Location, int, int]") -> Any:
        """Check that this node sees the driver's output and input, and return its CPU type."""
        print_to(printed)
        _use_one_cpu()
        from ....runtime import Target
        from ...sources import NEVER_CHANGES
        from ...storage.files import read
        from ...storage.locations import is_same_time

        if read(nonce[0]) != nonce[1]:
            raise _unseen(nonce[0].parent.parent)
        info = sample[0].info()
        is_alike = info.size == sample[1] and is_same_time(info.mtime_ns, sample[2])
        if not (info.type if sample[2] == NEVER_CHANGES else is_alike):
            raise _unseen(sample[0])
        return Target.host()

    def open(self, assignment: "Assignment", shared: list[Any], *, with_metrics: bool) -> None:
        """The code and the chain come as references in a list, so that an error in unpickling is caught here."""
        from ...steps.failures import place_of, reason_for
        from ..loop import ShardScorer, explaining_errors

        self._counters = {
            name: Counter(f"batchinfer_{name}", description, ("plan",)).set_default_tags({"plan": assignment.job})
            for name, description in (METRICS.items() if with_metrics else ())
        }
        try:
            with explaining_errors():
                code: Any = ray.get(shared[0])
                code.install()
                self._scorer = ShardScorer(assignment, ray.get(shared[1]))
        except (JobError, MemoryError):
            raise
        except Exception as error:
            cause = str(error).strip().splitlines()[-1] if isinstance(error, RayError) else reason_for(error)
            raise SpecError(f"A worker could not load the job's steps. {cause}{place_of(error)}") from error
        finally:
            flush_prints()

    def waits_for_io(self) -> bool:
        return self._scorer is not None and self._scorer.waits_for_io()

    def answer(self, questions: "Questions", pieces: "list[Piece]") -> Any:
        assert self._scorer
        return self._scorer.answer(questions, pieces)

    def run(self, task: "Task", chunk: Any = None) -> "Staged":
        assert self._scorer
        try:
            staged = self._scorer.run(task, chunk)
        except Exception:
            self._count(shards_failed=1)
            raise
        finally:
            flush_prints()
        self._count(rows_written=staged.part.rows_written, rows_rejected=staged.part.rows_rejected)
        return staged

    def _count(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            if amount and self._counters:
                self._counters[name].inc(amount)


class StreamingActor:
    def __init__(self, reader: "Reader") -> None:
        _use_one_cpu()
        from ...sources import Streamer

        self._streamer = Streamer(reader)

    def read(self, piece: "Piece") -> tuple[Any, Any]:
        """Two results: the driver fetches the first, and only passes on the second."""
        span, batches = self._streamer.read(piece)
        return (span, sum(map(len, batches))), batches


class LookoutActor:
    def look(self, file: str, offset: int, pid: int | None) -> Sight:
        return look(file, offset, pid)


def _unseen(location: "Location") -> SpecError:
    return SpecError(
        f"The node {socket.gethostname()} does not see {location} as the driver does. On a cluster, the input and "
        "output must be on s3://, gs://, or a file system that every node mounts at the same path."
    )
