"""The keys of a job, as validated values. The text under each key is its entry in the reference."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | dict | int | float) else value)
Names = Annotated[list[str], OneOrMore]
Percentage = Annotated[str, Field(pattern=r"^(100|\d?\d(\.\d+)?)%$")]


class Options(BaseModel):
    # Actors import these classes and validate nothing, so they are spared the building of validators.
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)
