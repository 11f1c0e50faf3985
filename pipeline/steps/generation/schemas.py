"""A JSON Schema as the type of a column."""

import json
from typing import Any

import pyarrow as pa

from ...errors import SpecError

PLAIN = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
NAMES = {str: "string", int: "integer", float: "number", bool: "boolean"}
MOST_DEPTH, MOST_PARTS = 32, 10_000


def valid(schema: dict[str, Any]) -> dict[str, Any]:
    """As JSON. YAML makes a date of `2024-01-31`, and None of the `null` in `type: [string, null]`."""
    from jsonschema import Draft202012Validator, SchemaError

    def naming_null(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(types := node.get("type"), list):
            node["type"] = [each or "null" for each in types]
        elif node == {"type": None}:
            node["type"] = "null"
        return node

    try:
        Draft202012Validator.check_schema(
            schema := json.loads(json.dumps(schema, default=str), object_hook=naming_null)
        )
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise SpecError(f"generate.schema is no valid JSON Schema at {place}: {error.message}.") from None
    except (RecursionError, ValueError):
        raise SpecError(f"generate.schema refers to itself, or has over {MOST_DEPTH} levels.") from None
    return schema


def struct_of(schema: dict[str, Any]) -> pa.DataType:
    parts = iter(range(MOST_PARTS))

    def type_of(node: Any, path: tuple[str, ...], depth: int) -> pa.DataType:
        if depth > MOST_DEPTH or next(parts, None) is None:
            raise SpecError(
                f"generate.schema refers to itself, or has over {MOST_DEPTH} levels or {MOST_PARTS:,} parts."
            )
        if reference := node.get("$ref"):
            return type_of(_referred(schema, reference), path, depth + 1)
        if ways := node.get("anyOf") or node.get("oneOf") or node.get("allOf"):
            types = {type_of(way, path, depth + 1) for way in ways if way.get("type") != "null"}
        elif (names := _names(node)) == {"object"} and node.get("properties"):
            fields = node["properties"].items()
            types = {pa.struct({name: type_of(each, (*path, name), depth + 1) for name, each in fields})}
        elif names == {"array"} and node.get("items"):
            types = {pa.list_(type_of(node["items"], path, depth + 1))}
        else:
            types = set(map(PLAIN.get, names))
        types -= {pa.int64()} if pa.float64() in types else set()
        if len(types) != 1 or not (found := types.pop()):
            raise SpecError(
                f"generate.schema must give {'.'.join(path) or 'the response'} one type for a column to hold it: "
                "a string, number or boolean, an array with `items`, or an object with `properties`."
            )
        return found

    try:
        found = type_of(schema, (), 0)
    except (AttributeError, LookupError, TypeError) as error:
        raise SpecError(f"generate.schema is no valid JSON Schema ({type(error).__name__}: {error}).") from error
    if not pa.types.is_struct(found):
        raise SpecError("generate.schema must be that of an object with `properties`.")
    return found


def _names(node: dict[str, Any]) -> set[Any]:
    values = node.get("enum") or ([node["const"]] if "const" in node else [])
    stated = node.get("type") or [NAMES.get(type(each)) for each in values if each is not None]
    stated = stated or ["object"] * ("properties" in node)
    return ({stated} if isinstance(stated, str) else set(stated)) - {"null"}


def _referred(schema: Any, reference: str) -> Any:
    for name in reference.removeprefix("#").split("/")[1:] if reference.startswith("#") else [reference]:
        schema = schema[name.replace("~1", "/").replace("~0", "~")]
    return schema


def closed(node: Any) -> Any:
    """With no room in an object for further keys, which its column could not hold."""
    if not isinstance(node, dict):
        return list(map(closed, node)) if isinstance(node, list) else node
    inner = {key: each if key in ("enum", "const", "default") else closed(each) for key, each in node.items()}
    if isinstance(properties := node.get("properties"), dict):
        inner["properties"] = {name: closed(each) for name, each in properties.items()}
        inner["additionalProperties"] = False
        inner.setdefault("type", "object")  # else any value that is no object would do
    return inner
