"""Reading job.yaml: its values, the line of each, and the overrides of `--set`."""

import json
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from ...pipeline.errors import SpecError
from ...pipeline.keys import Unquoted
from ...pipeline.options import JobOptions
from .parsing import BARE, BadKeyError, Key, dotted, parse_job

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep, which is the limit."
_TAG = "tag:yaml.org,2002:"
_INDENT_AND_KEY = re.compile(r"^[ \xa0-]*(\w+:\xa0+)?", re.MULTILINE)
_HINTS = {
    "undefined alias": " Put quotes round a value that starts with *.",
    "'\\t'": " Indent with spaces, not tabs.",
    "'`'": " Leave out the ``` lines of Markdown.",
}


def load_job(path: Path, overrides: Iterable[str] = ()) -> JobOptions:
    """Read a job file. Each override is `dotted.key=YAML value`."""
    document = _Document(str(path))
    fields = document.read(_read_text(path), ())
    if not isinstance(fields, dict):
        raise SpecError(f"{path} is not a job file. It needs the keys input, model and output.")
    for override in overrides:
        document.override(fields, override)
    try:
        return parse_job(fields, path.parent.resolve())
    except BadKeyError as error:
        raise SpecError(f"{document.place(error.key)}: {error}") from error


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SpecError(f"{path} is over {MAX_BYTES >> 20} MiB, which is the limit for a job file.")
        text = data.decode(json.detect_encoding(data))  # YAML allows the encodings that JSON does
    except OSError as error:
        raise SpecError(f"Cannot read the job file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SpecError(f"{path} is not text in UTF-8 ({error.reason} at byte {error.start}).") from error
    # YAML pasted from a web page has no-break spaces, which would make `key: value` one word.
    return _INDENT_AND_KEY.sub(lambda start: start[0].replace("\xa0", " "), text)


class _Document:
    """Turns YAML into plain values, and remembers where each key was written.

    Scalars stay the text that was typed, so a column `001` or a folder `2024-01-31` keeps its name, and
    validation makes numbers of those that should be. Only a Python step's arguments and a JSON Schema get YAML's types.
    """

    def __init__(self, name: str) -> None:
        self._yaml = YAML(typ="safe", pure=True)
        self._name = name
        self._places: dict[Key, str] = {(): name}
        self._override: str | None = None
        self._values = 0

    def place(self, key: Key) -> str:
        return self._places.get(key) or self.place(key[:-1])

    def read(self, text: str, key: Key, typed: bool = False) -> Any:
        try:
            node = self._yaml.compose(text)
            return node and self._value(node, key, typed)
        except RecursionError as error:
            raise SpecError(f"{self._override or self._name}: {_TOO_DEEP}") from error
        except MarkedYAMLError as error:
            context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
            hint = "".join(hint for sign, hint in _HINTS.items() if sign in str(error.problem))
            raise self._error(error.problem_mark, f"invalid YAML: {error.problem}{context}.{hint}") from error
        except (YAMLError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise SpecError(f"{self._override or self._name} is not valid YAML: {reason}.") from error

    def override(self, fields: dict[str, Any], override: str) -> None:
        self._override = f"--set {override}"
        name, equals, text = override.partition("=")
        if not (name and equals):
            raise SpecError(f"{self._override}: write KEY=VALUE, as in run.workers=4.")
        *parents, last = name.split(".")
        parent, key, typed = fields, (), False
        for part in parents:
            key = (*key, self._slot(parent, part))
            parent = self._section(parent, key)
            typed = typed or (isinstance(parent, dict) and "python" in parent)
        key = (*key, self._slot(parent, last))
        self._places = {known: place for known, place in self._places.items() if known[: len(key)] != key}
        self._places[key] = self._override
        parent[key[-1]] = self.read(text, key, typed)  # pyright: ignore[reportArgumentType]

    def _slot(self, parent: dict | list, part: str) -> str | int:
        if isinstance(parent, dict):
            return part
        if part not in map(str, range(len(parent))):
            raise SpecError(f"{self._override}: {part!r} is not a position in a list of {len(parent)}, from 0.")
        return int(part)

    def _section(self, parent: Any, key: Key) -> Any:
        """The mapping or list at the key, made if it is absent or written in short form."""
        value = parent.get(key[-1]) if isinstance(parent, dict) else parent[key[-1]]
        if value is None:
            value = {}
            self._places[key] = str(self._override)
        elif isinstance(value, str) or (isinstance(value, list) and key == ("input",)):
            value = {BARE: value}
        elif not isinstance(value, dict | list):
            raise SpecError(f"{self._override}: {dotted(key)} has no keys.")
        parent[key[-1]] = value
        return value

    def _value(self, node: Node, key: Key, typed: bool, label: Node | None = None) -> Any:
        typed = typed or ("generate", "schema") in pairwise(key)
        if label:
            self._places[key] = self._line(label.start_mark)
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._error(node.start_mark, f"over {MAX_VALUES:,} values, aliases expanded, which is the limit.")
        if len(key) > MAX_DEPTH:
            raise self._error(node.start_mark, _TOO_DEEP)
        if not str(node.tag).startswith(_TAG) or "python/" in str(node.tag):
            raise self._error(node.start_mark, f"a job file cannot have the tag {node.tag}.")
        if isinstance(node, MappingNode):
            is_python_step = key[:1] == ("steps",) and any(name.value == "python" for name, _ in node.value)
            return self._mapping(node, key, typed or is_python_step)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*key, i), typed, item) for i, item in enumerate(node.value)]
        if typed or node.tag == f"{_TAG}null":
            return self._yaml.constructor.construct_object(node)
        return node.value if getattr(node, "style", None) else Unquoted(node.value)

    def _mapping(self, node: MappingNode, key: Key, typed: bool) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in node.value:
            if not isinstance(name.value, str):
                raise self._error(name.start_mark, "a key must be plain text.")
            if name.value in values:
                first = self.place((*key, name.value))
                raise self._error(name.start_mark, f"duplicate key {name.value!r} (also at {first}). Keep one.")
            values[name.value] = self._value(value, (*key, name.value), typed, name)
        merged = values.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self._error(node.start_mark, "`<<` merges mappings only.")
            values = defaults | values
        return values

    def _line(self, mark: Any) -> str:
        return self._override or f"{self._name}, line {mark.line + 1}"

    def _error(self, mark: Any, message: str) -> SpecError:
        return SpecError(f"{self._line(mark)}: {message}")
