"""The step: its keys, its columns, and how the windows of many recordings are heard together."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .... import runtime
from ....runtime import Engine, PreparedModel, Target
from ....runtime.execute.decoding import Batcher, Decoder
from ....runtime.operators import shape_of
from ...errors import SpecError
from ...keys import Options
from ...rows import Rows
from ...rows.names import sole_column
from ..feeds.files import check_column, contents, fitting_columns
from ..generation.checkpoint import CheckpointKeys, CheckpointStep
from ..generation.request import columns_chosen
from ..generation.runner import DecodingRunner, Inputs, logits_after
from ..step import PreparedStep, StepOptions, Types
from ..tolerance import Precisions
from .hearing import Listener, Transcript
from .sound import HOP, Window, spectrogram, windows_of

AT_ONCE = 16
"""Windows. Each step of the decoder reads all its weights, however few there are."""
SEGMENT = pa.struct({"start": pa.float64(), "end": pa.float64(), "text": pa.string()})


class AudioOptions(Options):
    """The recordings to transcribe."""

    column: str | None = None
    """It holds their bytes or their paths. Default: `audio`, or else the only one that fits."""
    language: str | None = None
    """A code such as `en`. Default: found for each recording."""
    timestamps: bool = False
    """Whether to write `segments` too."""


class SpeechOptions(CheckpointKeys, StepOptions):
    """Whisper, on our own engine."""

    key = "audio"

    audio: AudioOptions = AudioOptions()
    """The recordings to transcribe."""

    def load(self, folder: str) -> "Speech":
        return Speech(self, folder)


@dataclass(frozen=True)
class Recordings:
    column: str | None
    folder: str
    """Where relative paths start."""

    def reads(self, schema: pa.Schema) -> Types:
        names = [self.column] if self.column else ["audio", *fitting_columns(schema)]
        return {name: None for name in names if name in schema.names}

    def bind(self, schema: pa.Schema) -> "Recordings":
        column = self.column or sole_column("audio", fitting_columns(schema), schema.names, "model.audio.column")
        check_column(column, schema, "model.audio")
        return Recordings(column, self.folder)

    def windows(self, rows: Rows, row: int, most: int) -> Iterator[Window]:
        """Those that are not silent. Raises ValueError."""
        name = self.bind(rows.columns.schema).column
        cell = rows.columns[name][row : row + 1]
        content = _held(cell) or next(contents(cell, self.folder))
        if isinstance(content, str | None):
            raise ValueError(f"cannot read the audio in {name!r}: {content or 'it is null'}")
        try:
            heard = (window for window in windows_of(pa.py_buffer(content), most) if not window.is_silent)
            yield from (window.trimmed() if window.is_part else window for window in heard)
        except ValueError as error:
            raise ValueError(f"cannot decode the audio in {name!r}: {error}") from None


def _held(cell: pa.Array) -> pa.Buffer | None:
    """Its bytes where they lie. A scalar would copy them, and an hour may have hundreds of megabytes."""
    if isinstance(cell, pa.StructArray):
        cell = cell.flatten()[cell.type.names.index("bytes")]
    if cell.null_count or cell.type not in (pa.binary(), pa.large_binary()):
        return None
    _, offsets, data = cell.buffers()
    start, stop = np.frombuffer(offsets, np.int32 if cell.type == pa.binary() else np.int64, 2 + cell.offset)[-2:]
    return data[start:stop] if stop > start else None


class Speech(CheckpointStep):
    def __init__(self, given: SpeechOptions, folder: str) -> None:
        from ....runtime.importers.checkpoints.whisper import check_whisper

        if not find_spec("av"):
            raise SpecError("Reading audio needs av. Run: pip install 'batchinfer[audio]'")
        super().__init__(given, check_whisper)
        audio, types = given.audio, {"text": pa.string(), "segments": pa.list_(SEGMENT)}
        self._listener = Listener(self.path, self.config, audio.language, audio.timestamps)
        self._recordings = Recordings(audio.column, folder)
        self._renamed = columns_chosen(given.outputs, list(types)[: 1 + audio.timestamps])
        self.wanted = {audio.column: None} if audio.column else {}
        self.writes = {name: types[usual] for name, usual in self._renamed.items()}
        self.least_rows = self.rows_at_once(self.config["max_source_positions"], AT_ONCE)

    def bind(self, schema: pa.Schema | None) -> Self:
        bound = copy(self)
        bound._recordings = self._recordings if schema is None else self._recordings.bind(schema)
        return bound

    def reads(self, schema: pa.Schema) -> Types:
        return self._recordings.reads(schema)

    def fingerprint(self) -> dict[str, str]:
        audio = json.dumps(self.options.audio.model_dump() | {"column": self._recordings.column})
        own = {"audio": audio, "tokenizer": self._listener.digest, "outputs": json.dumps(self._renamed)}
        return super().fingerprint() | own

    def explain(self) -> list[str]:
        language = self.options.audio.language or "the language that it finds in each"
        first = f"Whisper, on our own engine; it hears {self._recordings.column or 'audio'!r} in {language}"
        return [first, *super().explain(), *(f"output {name}: {type_}" for name, type_ in (self.writes or {}).items())]

    def prepare(self, target: Target, *, thorough: bool) -> "PreparedSpeech":
        def make(tensors: Any, precisions: list[str]) -> tuple[PreparedModel, PreparedModel, Decoder]:
            from ....runtime.importers.checkpoints.whisper import import_decoder, import_encoder

            encoder, (graph, decoder) = import_encoder(self.config, tensors), import_decoder(self.config, tensors)
            hearing = runtime.prepare(encoder, target, delegate=False, precisions=precisions)
            return hearing, runtime.prepare(graph, target, delegate=False), decoder

        models = self.compiled(make, target, thorough=thorough)
        return PreparedSpeech(self._recordings, self._listener, self._renamed, *models)


@dataclass
class PreparedSpeech(PreparedStep):
    recordings: Recordings
    listener: Listener
    renamed: dict[str, str]
    encoder: PreparedModel
    model: PreparedModel
    decoder: Decoder

    def reads(self, schema: pa.Schema) -> Types:
        return self.recordings.reads(schema)

    def open(self, threads: int) -> "Transcriber":
        return Transcriber(self, threads)


class Transcriber(DecodingRunner):
    """A tolerance narrows the encoder, which is most of the work."""

    def __init__(self, step: PreparedSpeech, threads: int) -> None:
        super().__init__(step.encoder, threads)
        self._step, self._batcher = step, Batcher(step.decoder, Engine(step.model, threads))
        (mel,), (memory,) = self._engines.at({}).inputs, self._engines.at({}).outputs
        self._frames, self._bands = shape_of(mel)[1:]
        self._memory = np.empty((AT_ONCE, *shape_of(memory)[1:]), np.float32)

    def __call__(self, rows: Rows, briefs: Mapping[str, Any]) -> Rows:
        transcripts, again = [Transcript(self._step.listener.language) for _ in range(len(rows))], deque[Any]()
        fresh = (each for row, transcript in enumerate(transcripts) for each in self._windows(rows, row, transcript))
        while group := [again.popleft() for _ in range(min(len(again), AT_ONCE))] or list(islice(fresh, AT_ONCE)):
            inputs = Inputs(spectrogram(window.samples, self._frames, self._bands) for window, _ in group)
            precisions = self.precisions_for(inputs, briefs)
            with self.timed():
                heard = self._run([self._step.listener.row(*each) for each in group], inputs, precisions)
            for (_, transcript), (tokens, windows) in zip(group, heard, strict=True):
                self._tokens.update(generated=tokens)
                again.extend((window, transcript) for window in windows if not window.is_silent)
        rejected = {row: each.fault for row, each in enumerate(transcripts) if each.fault}
        segments = [sorted(each.segments, key=lambda segment: segment.start) for each in transcripts if not each.fault]
        columns = {
            "text": pa.array(["".join(each.text for each in own).strip() for own in segments], pa.string()),
            "segments": pa.array(
                [[(*each[:2], each.text.strip()) for each in own] for own in segments], pa.list_(SEGMENT)
            ),
        }
        made = pa.record_batch({name: columns[usual] for name, usual in self._step.renamed.items()})
        return Rows(made, np.delete(np.arange(len(rows)), list(rejected)), rejected)

    def inputs(self, rows: Rows) -> Inputs:
        firsts = (each for row in range(len(rows)) for each, _ in islice(self._windows(rows, row, Transcript(None)), 1))
        return Inputs(spectrogram(window.samples, self._frames, self._bands) for window in firsts)

    def first_logits(self, inputs: Inputs, precisions: Precisions) -> np.ndarray:
        return np.stack(self._run([logits_after([self._step.listener.start]) for _ in inputs], inputs, precisions))

    def _windows(self, rows: Rows, row: int, transcript: Transcript) -> Iterator[tuple[Window, Transcript]]:
        try:
            yield from ((window, transcript) for window in self._step.recordings.windows(rows, row, self._frames * HOP))
        except ValueError as error:
            transcript.fault = str(error)

    def _run(self, asked: list[Any], inputs: Inputs, precisions: Precisions) -> list[Any]:
        encoder = self._engines.at(precisions)
        for at, mel in enumerate(inputs):
            self._memory[at] = encoder.run({"mel": mel[None]})["memory"][0]
        return self._batcher.run(asked, self._memory)
