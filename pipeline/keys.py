"""The keys of a job, as validated values. The text under each key is its entry in the reference."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


def _located(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    locate = info.context or str
    return locate(os.fspath(value)) if value else None  # joined to a folder, "" would mean all of it


IsPath = BeforeValidator(_located)
"""Text at such a key is a path. It goes through the function that is the validation's context."""
OneOrMore = BeforeValidator(lambda one: [one] if isinstance(one, str | os.PathLike | dict | int | float) else one)
Names = Annotated[list[str], OneOrMore]
FilePath = Annotated[str, IsPath]
FilePaths = Annotated[list[FilePath], OneOrMore]
Percentage = Annotated[str, Field(pattern=r"^(100|\d?\d(\.\d+)?)%$")]


class Unquoted(str):
    """A value as a job file spells it, for a key that cannot tell by itself whether `007` is a number or a name."""


class Options(BaseModel):
    # Actors import these classes and validate nothing, so they are spared the building of validators.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def with_paths(self, locate: Callable[[list[str]], Mapping[str, str]]) -> Self:
        """`locate` is given every path in these options, and says what becomes of each."""
        fields, paths = self.model_dump(exclude_unset=True, by_alias=True), []
        self.model_validate(fields, context=lambda path: paths.append(path) or path)
        return self.model_validate(fields, context=locate(paths).get)
