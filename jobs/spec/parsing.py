"""From a job's fields as a user writes them to validated options: shorthands, paths and key errors."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import Field, ValidationError

from ...pipeline.errors import SpecError
from ...pipeline.keys import Options
from ...pipeline.options import JobOptions
from ...pipeline.output.destinations import OutputOptions
from ...pipeline.schedule.options import RunOptions
from ...pipeline.sources import InputOptions
from ...pipeline.steps import StepOptions, step_kinds
from ...pipeline.steps.model import ModelOptions

Key = tuple[str | int, ...]
Section = TypeVar("Section", bound=Options)

BARE = "<bare>"
"""Where `--set` keeps the value of a section that was written in short form, which is that of its first key."""
_URI = re.compile(r"[a-z][a-z0-9]+://")


class BadKeyError(SpecError):
    """A mistake at one key, which a job file can turn into a line number."""

    def __init__(self, message: str, key: Key = ()) -> None:
        super().__init__(message)
        self.key = key


class JobFields(Options):
    input: InputOptions
    model: ModelOptions | None = None
    steps: list[Any] | None = Field(None, min_length=1)
    output: OutputOptions
    run: RunOptions = RunOptions()


def parse_job(fields: Mapping[str, Any], folder: Path) -> JobOptions:
    """Validate the fields. Relative paths start at `folder`."""
    given = {name: _long_form(fields[name]) for name in ("input", "model", "output") if fields.get(name) is not None}
    _refuse_empty_conditions(given.get("input", {}).get("where"))
    other = _kind_of(given.get("model", {})) is not ModelOptions and _parse_step(given.pop("model"), ("model",), folder)
    job = _validate(JobFields, {**fields, "model": None, **given}, (), folder)
    model = job.model or other
    if model and job.steps:
        raise BadKeyError("a job has either model or steps, not both. Make the model one of the steps.", ("steps",))
    steps = [model] if model else [_parse_step(step, ("steps", i), folder) for i, step in enumerate(job.steps or [])]
    if not steps:
        raise BadKeyError("model is missing. Give the path of a model, or a list of steps.")
    return JobOptions(input=job.input, steps=list(steps), output=job.output, run=job.run, folder=str(folder))


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def _refuse_empty_conditions(where: Any) -> None:
    """Unlike other empty keys, one may mean the rows with a null, or be a script's unset variable."""
    for name, wanted in where.items() if isinstance(where, Mapping) else ():
        if wanted is None and ":" not in str(name):
            raise BadKeyError(
                f"input.where.{name} is empty. Give it a value, or [null] for the rows that have none.",
                ("input", "where", name),
            )


def _parse_step(step: Any, at: Key, folder: Path) -> StepOptions:
    step = {"python": step} if callable(step) else _long_form(step)
    return _validate(_kind_of(step), step, at, folder)


def _kind_of(step: Mapping[str, Any]) -> type[StepOptions]:
    if step.keys() <= {BARE, *ModelOptions.model_fields}:  # which spares importing the others
        return ModelOptions
    return next((kind for kind in step_kinds() if kind.key in step and kind is not ModelOptions), ModelOptions)


def _long_form(section: Any) -> dict[str, Any]:
    return dict(section) if isinstance(section, Mapping) else {BARE: section}


def _spelled_out(value: Any, section: type[Options] | None) -> Any:
    """An empty key has its default. One that the section does not know stays, to be refused or passed to a step."""
    if not (section and isinstance(value, Mapping)):
        return value
    kept, first = {}, next(iter(section.model_fields))
    aliases = {field.alias for field in section.model_fields.values()}
    for name, item in {first if name == BARE else name: item for name, item in value.items()}.items():
        field, subsection = section.model_fields.get(name), _subsection(section, name)
        if field and isinstance(item, Mapping) and _holds_names(field.annotation):
            kept[name] = _without_empty_names(item, subsection)
        elif item is not None or not (field or name in aliases):
            kept[name] = _spelled_out(item, subsection)
    return kept


def _without_empty_names(items: Mapping[str, Any], section: type[Options] | None) -> dict[str, Any]:
    """An empty section is short for its own name. To YAML, `{a:1}` with no space is an empty key too: it stays."""
    empty = [name for name, item in items.items() if item is None and ":" not in str(name)]
    if section:
        return {name: name if name in empty else _spelled_out(item, section) for name, item in items.items()}
    return {name: item for name, item in items.items() if name not in empty}


def _holds_names(annotation: Any) -> bool:
    return get_origin(annotation) is dict or any(map(_holds_names, get_args(annotation)))


def _absolute(folder: Path, path: str) -> str:
    return path if _URI.match(path) else os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111


def _validate(section: type[Section], value: Any, at: Key, folder: Path) -> Section:
    value = _spelled_out(value, section)
    try:
        return section.model_validate(value, context=partial(_absolute, folder))
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the better thing to report.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = _key_in(value, problem["loc"])
    if problem["type"] == "extra_forbidden":
        message = f"unknown key {dotted(at + key)!r}. {_suggest(section, key)}"
    elif problem["type"] == "missing":
        message = f"{dotted((*at, *key, problem['loc'][-1]))} is missing."
    else:
        reason = re.sub(r"^Value error, | or instance of \w+|, unable to .*", "", problem["msg"])
        reason = reason.replace("Input should", "It should").replace("valid dictionary", "mapping of keys to values")
        found = "empty" if problem["input"] is None else reprlib.repr(problem["input"])
        message = f"{dotted(at + key)} cannot be {found}. {reason.rstrip('.')}."
    raise BadKeyError(message, at + key)


def _key_in(value: Any, location: Key) -> Key:
    """The parts of a pydantic location that the user wrote; the others name the branches of a union."""
    key: Key = ()
    for part in location:
        items: Any = dict(enumerate(value)) if isinstance(value, list) else value
        if isinstance(items, dict) and part in items:
            key, value = (*key, part), items[part]
    return key


def _suggest(section: type[Options], key: Key) -> str:
    for part in key[:-1]:
        section = _subsection(section, str(part)) or section
    name, valid = str(key[-1]), [field.alias or own for own, field in section.model_fields.items()]
    elsewhere = [path for path in _all_keys(JobFields) if path[-1] == name]
    if section is ModelOptions and name == "model":  # as a step, its keys stand by themselves
        elsewhere = [("path",)]
    nearest = dotted(elsewhere[0]) if elsewhere else difflib.get_close_matches(name.lower(), valid, 1, 0)[0]
    return f"Did you mean {nearest!r}? The keys here are: {', '.join(valid)}."


def _all_keys(section: type[Options]) -> Iterator[Key]:
    for name in section.model_fields:
        yield (name,)
        if subsection := _subsection(section, name):
            yield from ((name, *key) for key in _all_keys(subsection))


def _subsection(section: type[Options], name: str) -> type[Options] | None:
    annotations = [field.annotation] if (field := section.model_fields.get(name)) else []
    for annotation in annotations:
        if isinstance(annotation, type) and issubclass(annotation, Options):
            return annotation
        annotations += get_args(annotation)
    return None
