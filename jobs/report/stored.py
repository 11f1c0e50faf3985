"""An output of any kind, read back as an input is, in samples of bounded size."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from ...pipeline.output.partitions import spelled
from ...pipeline.sources import (
    InputFile,
    InputOptions,
    Layout,
    Request,
    open_dataset,
    partition_of,
    sample_of,
    selected_files,
    spread_pieces,
)

SAMPLE_ROWS = 200_000

Partition = tuple[tuple[str, str | None], ...]
"""Its columns, each with its value as text."""


class Stored:
    def __init__(self, path: str) -> None:
        self._dataset = open_dataset(InputOptions(path=[path]), {}, ())
        self.schema = self._dataset.schema
        self.files = [file for file in selected_files(self._dataset) if file.estimated_rows]
        self.rows = sum(file.estimated_rows for file in self.files)

    @property
    def partitions(self) -> dict[Partition, list[InputFile]]:
        found = defaultdict[Partition, list[InputFile]](list)
        for file in self.files:
            stated = {key: spelled(pa.array([value]))[0] for key, value in (file.partition or {}).items()}
            found[tuple((partition_of(file.name) if file.partition is None else stated).items())].append(file)
        return found

    def sample(self, columns: Sequence[str], files: Sequence[InputFile] = (), rows: int = 0) -> pa.Table:
        """From across these files, or all."""
        reader, layout = (
            self._dataset.reader(Request(columns, kept=columns)),
            Layout(dict(enumerate(files or self.files))),
        )
        source = sample_of(reader, spread_pieces(layout, rows or SAMPLE_ROWS))
        return pa.Table.from_batches(
            [each.columns for each in iter(lambda: source.take(SAMPLE_ROWS), None)], reader.schema
        )
