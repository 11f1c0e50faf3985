"""The recorded plan: which job an output belongs to, the numbers of its input files, and its schema."""

import base64
import hashlib
import json
import secrets
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from ..errors import SpecError
from ..steps import Decisions
from ..storage import Lock, read
from .folders import FORMAT_VERSION, READABLE_VERSIONS, Output
from .stamps import Stamp

START_AFRESH = "Submit with --overwrite to score everything afresh, or choose another output."


@dataclass(frozen=True)
class Plan:
    """A file keeps its number while it has scores, and new files take the next ones. Shards are in the parts."""

    fingerprint: dict[str, str]
    files: list[Stamp]
    kept: pa.Schema
    """The input columns that are carried over."""
    schema: pa.Schema | None
    """None until a row has been scored, if only scoring can tell it."""
    job: str = field(default_factory=lambda: secrets.token_hex(12))
    decisions: Decisions = field(default_factory=dict)
    """What the steps have settled on, and a resume must keep to."""
    version: int = FORMAT_VERSION

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.fingerprint, sort_keys=True).encode()).hexdigest()

    def save(self, output: Output, lock: Lock) -> None:
        schemas = {"kept": _encode(self.kept), "schema": None if self.schema is None else _encode(self.schema)}
        files = [stamp if any(stamp[5:]) else stamp[:5] for stamp in self.files]
        lock.write(output.plan, json.dumps(vars(self) | schemas | {"files": files}).encode())

    @classmethod
    def load(cls, output: Output) -> Self | None:
        if (text := read(output.plan)) is None:
            return None
        try:
            record = json.loads(text)
            if (version := record["version"]) not in READABLE_VERSIONS:
                raise SpecError(
                    f"{output.plan} has format version {version}, and this batchinfer reads up to version "
                    f"{FORMAT_VERSION}. {START_AFRESH}"
                )
            files = [Stamp(*stamp) for stamp in record["files"]]
            schema = None if record["schema"] is None else _decode(record["schema"])
            chosen = {place: {"tolerance": choice} for place, choice in record.get("choices", {}).items()}  # format 1
            decisions = dict(record.get("decisions", chosen))
            return cls(record["fingerprint"], files, _decode(record["kept"]), schema, record["job"], decisions, version)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise SpecError(f"{output.plan} is damaged ({error!r}). {START_AFRESH}") from error


def _encode(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
