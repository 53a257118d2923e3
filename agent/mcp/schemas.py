"""A server's tool in a form that model providers accept. One that they refused would fail every turn."""

from typing import Any

import orjson
from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

MAX_DESCRIPTION = 2000
MAX_SCHEMA_BYTES = 30_000
_COMBINED = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_TOP = (*_COMBINED, "not", "enum", "$schema")


def listed(tool: dict[str, Any]) -> dict[str, Any]:
    """Its name, description, parameters and read_only; or its name and its `fault`. Blocks."""
    try:
        Draft202012Validator.check_schema(schema := _mended(tool["inputSchema"]))
    except SchemaError:
        return {"name": tool["name"], "fault": "its schema is not valid"}
    if len(orjson.dumps(schema)) > MAX_SCHEMA_BYTES:
        return {"name": tool["name"], "fault": f"its schema is over {MAX_SCHEMA_BYTES:,} bytes"}
    branches = [branch for key in _COMBINED for branch in schema.get(key, ()) if isinstance(branch, dict)]
    properties = {name: each for part in (*branches, schema) for name, each in part.get("properties", {}).items()}
    kept = {key: value for key, value in schema.items() if key not in _REFUSED_AT_TOP}
    return {
        "name": tool["name"],
        "description": (tool.get("description") or tool.get("title") or tool["name"]).strip()[:MAX_DESCRIPTION],
        "parameters": kept | {"type": "object", "properties": properties},
        "read_only": tool.get("annotations", {}).get("readOnlyHint") is True,
    }


def _mended(part: Any) -> Any:
    """Every array gets one schema for its items: OpenAI needs it, and older drafts wrote tuples as a list there."""
    if isinstance(part, list):
        return [_mended(each) for each in part]
    if not isinstance(part, dict):
        return part
    part = {key: _mended(value) for key, value in part.items() if not _is_foreign(key, value)}
    if part.get("type") == "array" and not isinstance(items := part.get("items"), dict):
        part["items"] = {"anyOf": items} if items and isinstance(items, list) else {}
    return part


def _is_foreign(key: str, value: Any) -> bool:
    """A constraint as Go, JavaScript or an old draft writes it. The server checks it anyway, so it can go."""
    if key == "pattern" and isinstance(value, str):
        return not Draft202012Validator.FORMAT_CHECKER.conforms(value, "regex")
    if isinstance(value, bool):
        return key in ("required", "exclusiveMinimum", "exclusiveMaximum")
    return value is None and key not in ("const", "default")
