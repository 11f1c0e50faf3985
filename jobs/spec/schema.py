"""The job file as a JSON Schema, for editors."""

import ast
import inspect
import json
import sys
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ...pipeline.keys import IsPath, OneOrMore, Options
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

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        whole, texts = super().model_schema(schema), _texts_under_keys(schema["cls"])
        for key in texts.keys() & whole["properties"].keys():
            whole["properties"][key]["description"] = texts[key]
        return whole

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _texts_under_keys(section: type) -> dict[str, str]:
    """pydantic could read them, but would do so at every start."""
    texts = {}
    for base in (each for each in reversed(section.__mro__) if issubclass(each, Options)):
        module = ast.parse(inspect.getsource(sys.modules[base.__module__]))
        classes = (node for node in module.body if isinstance(node, ast.ClassDef) and node.name == base.__name__)
        for pair in (pair for node in classes for pair in pairwise(node.body)):
            match pair:
                case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    texts[key] = inspect.cleandoc(text)
    return texts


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
        "model": section(
            "ModelOptions", TEXT, *(section(name) for name in ("GenerationOptions", "SpeechOptions", "EndpointOptions"))
        ),
        "steps": {"description": "Models and Python steps, in order.", "type": "array", "minItems": 1, "items": step},
        "output": section("OutputOptions", TEXT),
    }
    head = {"$schema": GenerateJsonSchema.schema_dialect, "title": "batchinfer job"}
    return json.dumps(head | schema | head | {"oneOf": [{"required": ["model"]}, {"required": ["steps"]}]}, indent=2)
