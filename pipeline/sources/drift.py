"""One schema for files whose schemas differ."""

import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
from pyarrow import types

from ..errors import SpecError
from ..storage.locations import Location
from .formats import InputFile, partition_of


def unify(
    schemas: Iterable[tuple[pa.Schema, Location | str]], declared: Mapping[str, pa.DataType]
) -> tuple[dict[str, pa.Field], dict[str, str]]:
    """The columns of all the files, and why some cannot be read, which matters only if a job asks for them."""
    fields, origins, problems = {}, {}, {}
    for schema, file in schemas:
        is_first, seen = not fields, set()
        for field in schema:
            name = field.name
            if name in seen:
                problems[name] = f"{file} has two columns named {name!r}. Rename one, or set output.keep."
            seen.add(name)
            if name in declared:
                _check_cast(field, declared[name], file)
            if (known := fields.get(name)) is None:
                fields[name], origins[name] = field if is_first else field.with_nullable(True), file
            elif field.equals(known) or name in declared:
                continue
            elif (wider := widen(known.type, field.type)) is None:
                problems.setdefault(
                    name,
                    f"The column {name!r} is {known.type} in {origins[name]} but {field.type} in {file}, "
                    "and no type holds both. Choose one in input.types, or leave the column out with output.keep.",
                )
            else:
                fields[name] = pa.field(name, wider, nullable=known.nullable or field.nullable)
                if wider != known.type:
                    origins[name] = file
        for name in fields.keys() - seen:
            fields[name] = fields[name].with_nullable(True)
    return fields, problems


def partition_types(files: Sequence[InputFile]) -> dict[str, pa.DataType]:
    """Integers where every value is spelled as one, so that `month=01` stays `01`."""
    pairs = dict.fromkeys(pair for file in files for pair in partition_of(file.name).items())
    texts = {key for key, value in pairs if value is not None and not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value)}
    return {key: pa.string() if key in texts else pa.int64() for key, _ in pairs}


def _check_cast(field: pa.Field, type: pa.DataType, file: Location | str) -> None:
    try:
        pa.nulls(0, field.type).cast(type)
    except pa.ArrowException as error:
        problem = f"input.types cannot make {type} of {field.name!r}, which is {field.type} in {file}."
        raise SpecError(problem) from error


def widen(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type for the values of both, if there is one.

    int64 with a float or with uint64 holds most values but not all, so readers cast with checks.
    """
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_dictionary(a) or types.is_dictionary(b):
        return widen(*(type.value_type if types.is_dictionary(type) else type for type in (a, b)))
    if types.is_struct(a) and types.is_struct(b):
        fields = {field.name: field.type for field in a}
        for field in b:
            fields[field.name] = widen(fields.get(field.name, field.type), field.type)
        return None if any(type is None for type in fields.values()) else pa.struct(fields)
    if all(isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) for type in (a, b)):
        if (item := widen(a.value_type, b.value_type)) is None:
            return None
        if types.is_large_list(a) or types.is_large_list(b):
            return pa.large_list(item)
        sizes = {getattr(type, "list_size", -1) for type in (a, b)}
        return pa.list_(item, sizes.pop() if len(sizes) == 1 else -1)
    if any(map(types.is_decimal, (a, b))) and any(map(types.is_floating, (a, b))):
        return None  # Arrow would merge these, and round without a word
    try:
        return pa.unify_schemas([pa.schema({"": a}), pa.schema({"": b})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
