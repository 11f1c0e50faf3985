"""Arrow IPC, as a file (which is also Feather) or as a stream."""

from collections.abc import Iterator
from itertools import accumulate

import pyarrow as pa

from ...rows.arrays import row_bytes
from .format import Chunk, Format, Hints, InputFile, Request


class Arrow(Format):
    name = "arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")

    def probe(self, file: InputFile, hints: Hints) -> tuple[pa.Schema, InputFile]:
        with file.open(memory_map=True) as handle:
            if handle.read(6) != b"ARROW1":  # a stream, which has no footer
                handle.seek(0)
                stream = pa.ipc.open_stream(handle)
                rows = next((batch.num_rows for batch in stream if batch.num_rows), 0)
                bytes_per_row = handle.tell() / max(rows, 1)
                return stream.schema, file.estimated(rows and round(file.size / bytes_per_row), bytes_per_row)
            schema = pa.ipc.open_file(handle).schema
            # A batch tells its length only when it is loaded, so load one cheap column.
            cheap = next((index for index, type in enumerate(schema.types) if pa.types.is_primitive(type)), 0)
            reader = pa.ipc.open_file(handle, options=_only([cheap]))
            lengths = [reader.get_batch(index).num_rows for index in range(reader.num_record_batches)]
        *starts, rows = accumulate(lengths, initial=0)
        batch_at = {start: index for index, start in enumerate(starts) if lengths[index]}
        return schema, file.counted(rows, file.size, tuple(batch_at) or (0,), batch_at)

    def read(self, file: InputFile, request: Request, start: int, stop: int | None) -> Iterator[Chunk]:
        open_reader = pa.ipc.open_stream if file.rows is None else pa.ipc.open_file
        with file.open(memory_map=True) as handle:
            fields = [at for at, name in enumerate(open_reader(handle).schema.names) if name in request.columns]
            handle.seek(0)
            batches = reader = open_reader(handle, options=_only(fields))
            if file.rows is not None:
                batches = map(reader.get_batch, range(file.layout[start], reader.num_record_batches))
            for batch in batches:
                step = request.batch_rows(row_bytes(batch))
                for at in range(0, batch.num_rows, step):
                    piece = batch.slice(at, step)
                    piece.validate(full=True)  # IPC buffers are used as they are, damaged offsets included
                    yield Chunk(piece)


def _only(fields: list[int]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
