"""The recorded plan: which job an output belongs to, the numbers of its input files, and its schema."""

import base64
import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from .bindings.precision import Choice, Choices
from .errors import SpecError
from .output import FORMAT_VERSION, Output, read
from .sources import InputFile

START_AFRESH = "Submit with --overwrite to score everything afresh, or choose another output."


class Stamp(NamedTuple):
    """How a file is known from one run to the next."""

    name: str
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, file: InputFile) -> Self:
        return cls(file.name, file.size, file.mtime_ns)


@dataclass(frozen=True)
class Plan:
    """A file keeps its number for good, and new files take the next ones. Shards are recorded in the parts."""

    fingerprint: dict[str, str]
    files: list[Stamp]
    kept: pa.Schema
    """The input columns that are carried over."""
    schema: pa.Schema | None
    """None until a row has been scored, if only scoring can tell it."""
    job: str = field(default_factory=lambda: secrets.token_hex(12))
    choices: Choices = field(default_factory=dict)
    """The precisions that were chosen for the models with a tolerance."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.fingerprint, sort_keys=True).encode()).hexdigest()

    def save(self, output: Output) -> None:
        schemas = {"kept": _encode(self.kept), "schema": None if self.schema is None else _encode(self.schema)}
        choices = {"choices": {place: asdict(choice) for place, choice in self.choices.items()}}
        record = {"version": FORMAT_VERSION} | vars(self) | schemas | choices
        output.write(output.job / "plan.json", json.dumps(record).encode())

    @classmethod
    def load(cls, output: Output) -> Self | None:
        file = output.job / "plan.json"
        if (text := read(file)) is None:
            return None
        try:
            record = json.loads(text)
            if record["version"] != FORMAT_VERSION:
                raise SpecError(
                    f"{file} has format version {record['version']}, and this batchinfer reads version "
                    f"{FORMAT_VERSION}. {START_AFRESH}"
                )
            files = [Stamp(*stamp) for stamp in record["files"]]
            schema = None if record["schema"] is None else _decode(record["schema"])
            choices = {int(place): Choice(**choice) for place, choice in dict(record.get("choices", {})).items()}
            return cls(record["fingerprint"], files, _decode(record["kept"]), schema, record["job"], choices)
        except (ValueError, KeyError, TypeError) as error:
            raise SpecError(f"{file} is damaged ({error!r}). {START_AFRESH}") from error


def _encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
