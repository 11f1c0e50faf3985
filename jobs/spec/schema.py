"""The job file as a JSON Schema, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ...pipeline.keys import IsPath, OneOrMore
from ...pipeline.steps import step_kinds
from .parsing import JobFields

TEXT = {"type": "string"}


class _WithShorthands(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        """Such a function locates a path, turns one item into a list, or turns a name into a section."""
        whole, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is IsPath.func:
            return whole
        return {"anyOf": [whole, whole["items"] if function is OneOrMore.func else TEXT]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """An empty key has its default."""
        if schema["schema"]["type"] != "nullable":
            schema = {**schema, "schema": {"type": "nullable", "schema": schema["schema"]}}
        return super().default_schema(schema)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def job_schema() -> str:
    schema = JobFields.model_json_schema(schema_generator=_WithShorthands)
    for kind in step_kinds():
        own = kind.model_json_schema(schema_generator=_WithShorthands)
        schema["$defs"] |= own.pop("$defs", {}) | {kind.__name__: own}
    schema["$defs"]["PythonOptions"]["properties"]["python"] |= TEXT

    def section(name: str, *shorthands: dict[str, Any]) -> dict[str, Any]:
        return {"anyOf": [{"$ref": f"#/$defs/{name}"}, *shorthands]}

    step = {"anyOf": [TEXT, *({"$ref": f"#/$defs/{kind.__name__}"} for kind in step_kinds())]}
    schema["properties"] |= {
        "input": section("InputOptions", TEXT, {"type": "array", "items": TEXT}),
        "model": section("ModelOptions", TEXT),
        "steps": {"description": "Models and Python steps, in order.", "type": "array", "minItems": 1, "items": step},
        "output": section("OutputOptions", TEXT),
    }
    head = {"$schema": GenerateJsonSchema.schema_dialect, "title": "batchinfer job"}
    return json.dumps(head | schema | head | {"oneOf": [{"required": ["model"]}, {"required": ["steps"]}]}, indent=2)
