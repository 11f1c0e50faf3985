"""One schema for files whose schemas differ."""

from collections.abc import Mapping

import pyarrow as pa
from pyarrow import types

from ..errors import SpecError
from ..storage.locations import Location


class Drift:
    """The columns of the files so far. The types of those in `declared` are not compared."""

    def __init__(self, declared: Mapping[str, pa.DataType]) -> None:
        self.fields: dict[str, pa.Field] = {}
        self.problems: dict[str, str] = {}
        """Why a column cannot be read. That matters only if a job asks for it."""
        self._declared = declared
        self._origins: dict[str, Location] = {}

    def add(self, schema: pa.Schema, file: Location) -> None:
        is_first, seen = not self.fields, set()
        for field in schema:
            name = field.name
            if name in seen:
                self.problems[name] = f"{file} has two columns named {name!r}. Rename one, or set output.keep."
            seen.add(name)
            if name in self._declared:
                _check_cast(field, self._declared[name], file)
            if name not in self.fields:
                self.fields[name] = field if is_first else field.with_nullable(True)
                self._origins[name] = file
            elif not field.equals(self.fields[name]) and name not in self._declared:
                self._widen(self.fields[name], field, file)
        for name in self.fields.keys() - seen:
            self.fields[name] = self.fields[name].with_nullable(True)

    def _widen(self, known: pa.Field, field: pa.Field, file: Location) -> None:
        name, wider = field.name, widen(known.type, field.type)
        if wider is None:
            self.problems.setdefault(
                name,
                f"The column {name!r} is {known.type} in {self._origins[name]} but {field.type} in {file}, "
                "and no type holds both. Choose one in input.types, or leave the column out with output.keep.",
            )
            return
        if wider != known.type:
            self._origins[name] = file
        self.fields[name] = pa.field(name, wider, nullable=known.nullable or field.nullable)


def _check_cast(field: pa.Field, type: pa.DataType, file: Location) -> None:
    try:
        pa.nulls(0, field.type).cast(type)
    except pa.ArrowException as error:
        raise SpecError(
            f"input.types cannot make {type} of {field.name!r}, which is {field.type} in {file}."
        ) from error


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
        return _widen_lists(a, b)
    if any(map(types.is_decimal, (a, b))) and any(map(types.is_floating, (a, b))):
        return None  # Arrow would merge these, and round without a word
    try:
        return pa.unify_schemas([pa.schema({"": a}), pa.schema({"": b})], promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _widen_lists(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    item = widen(a.value_type, b.value_type)
    if item is None:
        return None
    if types.is_large_list(a) or types.is_large_list(b):
        return pa.large_list(item)
    sizes = {getattr(type, "list_size", -1) for type in (a, b)}
    return pa.list_(item, sizes.pop() if len(sizes) == 1 else -1)
